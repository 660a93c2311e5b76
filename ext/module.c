/* huygens.linux._native: the Python interface to the probe thread, the clocks and the shared page. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pthread.h>

#include "clocks.h"
#include "mapping.h"
#include "nic_clock.h"
#include "page.h"
#include "prober.h"
#include "steering.h"

/* time_ns() hides a step back up to this size, which a daemon frozen as it publishes can leave. */
#define CLAMP_NS 1000000

static const char *const TIME_FIELDS[] = {"ns",        "error_ns",     "bound_ns", "earliest_ns",
                                          "latest_ns", "utc_bound_ns", "state",    "timescale"};
#define TIME_FIELD_COUNT (sizeof TIME_FIELDS / sizeof *TIME_FIELDS)

static PyObject *time_type, *time_slots[TIME_FIELD_COUNT], *states[3];

/* For the C functions that return 0, or -1 and set errno. */
static PyObject *none_unless(int failed)
{
    return failed ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

/* Copies a boot id into a buffer of BOOT_ID_SIZE. For the "O&" format. */
static int as_boot_id(PyObject *object, void *target)
{
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);

    if (text && size == BOOT_ID_SIZE)
        memcpy(target, text, BOOT_ID_SIZE);
    else if (text)
        PyErr_SetString(PyExc_ValueError, "a boot id has 36 characters");
    return text && size == BOOT_ID_SIZE;
}

/* Copies packed items from a bytes object into an aligned array. Returns their number, or -1 and raises. */
static Py_ssize_t copy_items(PyObject *bytes, void *items, size_t item_size, size_t max_count)
{
    char *data;
    Py_ssize_t size;

    if (PyBytes_AsStringAndSize(bytes, &data, &size))
        return -1;
    if ((size_t)size > max_count * item_size || (size_t)size % item_size) {
        PyErr_Format(PyExc_ValueError, "expected at most %zu items of %zu bytes", max_count, item_size);
        return -1;
    }
    memcpy(items, data, (size_t)size);
    return size / (Py_ssize_t)item_size;
}

/* Reader. Its methods keep the GIL, which makes them safe across threads and fork. */

typedef struct {
    PyObject_HEAD
    struct mapping mapping;
    uint64_t timescale;
    PyObject *timescale_name;
    int64_t latest_ns;
} Reader;

static int reader_init(Reader *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    const char *path;

    if (!PyArg_ParseTuple(arguments, "yO&", &path, as_boot_id, self->mapping.boot_id))
        return -1;
    mapping_release(&self->mapping);
    free(self->mapping.path);
    if (!(self->mapping.path = strdup(path))) {
        PyErr_NoMemory();
        return -1;
    }
    return 0;
}

static void reader_dealloc(Reader *self)
{
    mapping_release(&self->mapping);
    free(self->mapping.path);
    Py_XDECREF(self->timescale_name);
    Py_TYPE(self)->tp_free(self);
}

/* The subclass builds the exception. */
static PyObject *raise_error(Reader *self, enum outcome outcome)
{
    PyObject *error = PyObject_CallMethod((PyObject *)self, "_error", "ii", outcome, self->mapping.error);

    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

static enum outcome find(Reader *self, int64_t *raw_ns, struct segment *segment)
{
    return self->mapping.path ? mapping_find(&self->mapping, raw_ns, segment) : OUTCOME_NOT_RUNNING;
}

static int64_t clamp_monotonic(Reader *self, int64_t ns)
{
    if (ns >= self->latest_ns || self->latest_ns - ns > CLAMP_NS)
        self->latest_ns = ns;
    return self->latest_ns;
}

static PyObject *timescale_name(Reader *self, uint64_t timescale)
{
    if (!self->timescale_name || timescale != self->timescale) {
        char name[17];

        snprintf(name, sizeof name, "%016llx", (unsigned long long)timescale);
        Py_XSETREF(self->timescale_name, PyUnicode_FromString(name));
        self->timescale = timescale;
    }
    return Py_XNewRef(self->timescale_name);
}

/* Fills the frozen dataclass through its slots: its __init__ would cost several times the reading. */
static PyObject *make_time(Reader *self, const struct reading *reading)
{
    if (!time_type)
        return PyErr_Format(PyExc_RuntimeError, "register_types() has not been called");
    PyObject *values[TIME_FIELD_COUNT] = {
        PyLong_FromLongLong(reading->ns),
        PyLong_FromLongLong(reading->error_ns),
        PyLong_FromLongLong(reading->bound_ns),
        PyLong_FromLongLong(reading->ns - reading->bound_ns),
        PyLong_FromLongLong(reading->ns + reading->bound_ns),
        reading->utc_bound_ns < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(reading->utc_bound_ns),
        Py_NewRef(states[reading->state]),
        timescale_name(self, reading->timescale),
    };
    PyObject *time = ((PyTypeObject *)time_type)->tp_alloc((PyTypeObject *)time_type, 0);

    for (size_t i = 0; i < TIME_FIELD_COUNT; i++) {
        if (time && (!values[i] || Py_TYPE(time_slots[i])->tp_descr_set(time_slots[i], time, values[i])))
            Py_CLEAR(time);
        Py_XDECREF(values[i]);
    }
    return time;
}

static PyObject *reader_time_ns(Reader *self, PyObject *Py_UNUSED(ignored))
{
    int64_t raw_ns;
    struct segment segment;
    enum outcome outcome = find(self, &raw_ns, &segment);

    if (outcome == OUTCOME_OK && segment_state(&segment, raw_ns) == STATE_UNSYNCED)
        outcome = OUTCOME_NOT_SYNCED;
    if (outcome != OUTCOME_OK)
        return raise_error(self, outcome);
    return PyLong_FromLongLong(clamp_monotonic(self, segment_ns(&segment, raw_ns)));
}

static PyObject *reader_now(Reader *self, PyObject *Py_UNUSED(ignored))
{
    int64_t raw_ns;
    struct segment segment;
    enum outcome outcome = find(self, &raw_ns, &segment);

    if (outcome != OUTCOME_OK)
        return raise_error(self, outcome);
    struct reading reading = segment_read(&segment, raw_ns);

    reading.ns = clamp_monotonic(self, reading.ns);
    return make_time(self, &reading);
}

static PyObject *reader_convert(Reader *self, PyObject *argument)
{
    int overflow;
    int64_t raw_ns, system_ns = PyLong_AsLongLongAndOverflow(argument, &overflow); /* -1 on overflow */
    struct segment segment;
    struct reading reading;

    if (system_ns == -1 && PyErr_Occurred())
        return NULL;
    enum outcome outcome = find(self, &raw_ns, &segment);

    if (outcome == OUTCOME_OK)
        outcome = page_convert(self->mapping.page, system_ns, clock_bracket(), &reading);
    return outcome == OUTCOME_OK ? make_time(self, &reading) : raise_error(self, outcome);
}

static PyObject *reader_release(Reader *self, PyObject *Py_UNUSED(ignored))
{
    mapping_release(&self->mapping);
    Py_RETURN_NONE;
}

static PyMethodDef reader_methods[] = {
    {"time_ns", (PyCFunction)reader_time_ns, METH_NOARGS,
     "time_ns($self, /)\n--\n\nMesh time in nanoseconds. Raises NotSynced unless it is synced or in holdover."},
    {"now", (PyCFunction)reader_now, METH_NOARGS,
     "now($self, /)\n--\n\nMesh time with its error, bound and state."},
    {"convert", (PyCFunction)reader_convert, METH_O,
     "convert($self, system_ns, /)\n--\n\nMesh time at a reading of this host's system clock, up to an hour old."},
    {"_release", (PyCFunction)reader_release, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject ReaderType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.linux._native.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)reader_init,
    .tp_dealloc = (destructor)reader_dealloc,
    .tp_methods = reader_methods,
};

/* Prober. */

typedef struct {
    PyObject_HEAD
    struct prober *prober;
} Prober;

static PyObject *prober_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    int fds[1 + FLOWS];
    PyObject *packed;
    long long round_ns;
    unsigned long long seed;

    if (!PyArg_ParseTuple(arguments, "OLK", &packed, &round_ns, &seed))
        return NULL;
    memset(fds, -1, sizeof fds);
    if (copy_items(packed, fds, sizeof *fds, 1 + FLOWS) < 0)
        return NULL;
    Prober *self = (Prober *)type->tp_alloc(type, 0);

    if (self && !(self->prober = prober_start(fds, round_ns, seed))) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static PyObject *prober_close(Prober *self, PyObject *Py_UNUSED(ignored))
{
    if (self->prober)
        prober_stop(self->prober);
    self->prober = NULL;
    Py_RETURN_NONE;
}

static void prober_dealloc(Prober *self)
{
    Py_DECREF(prober_close(self, NULL));
    Py_TYPE(self)->tp_free(self);
}

static bool is_open(Prober *self)
{
    if (!self->prober)
        PyErr_SetString(PyExc_ValueError, "the prober is closed");
    return self->prober;
}

static PyObject *prober_feed_method(Prober *self, PyObject *arguments)
{
    unsigned long long stream, first;
    unsigned stride;
    int asks_nic;
    const char *name, *control, *trains;
    Py_ssize_t name_size, control_size, size;
    struct destination to = {0};

    if (!is_open(self) || !PyArg_ParseTuple(arguments, "Ky#y#piIKy#", &stream, &name, &name_size, &control,
                                            &control_size, &asks_nic, &to.flow, &stride, &first, &trains, &size))
        return NULL;
    if ((size_t)name_size > sizeof to.name || (size_t)control_size > sizeof to.control || size % TRAIN_SIZE)
        return PyErr_Format(PyExc_ValueError, "the address is too long, or the trains are not whole");
    memcpy(to.name, name, to.name_size = (size_t)name_size);
    memcpy(to.control, control, to.control_size = (size_t)control_size);
    to.asks_nic = asks_nic;
    return none_unless(
        prober_feed(self->prober, stream, &to, stride, first, (const uint8_t *)trains, (size_t)size / TRAIN_SIZE));
}

static PyObject *prober_use_nics_method(Prober *self, PyObject *bytes)
{
    struct nic nics[MAX_NICS];
    Py_ssize_t count = is_open(self) ? copy_items(bytes, nics, sizeof *nics, MAX_NICS) : -1;

    return count < 0 ? NULL : none_unless(prober_use_nics(self->prober, nics, (size_t)count));
}

static PyObject *prober_end_method(Prober *self, PyObject *arguments)
{
    unsigned long long stream;

    if (!is_open(self) || !PyArg_ParseTuple(arguments, "K", &stream))
        return NULL;
    prober_end_stream(self->prober, stream);
    Py_RETURN_NONE;
}

static PyObject *prober_expect_method(Prober *self, PyObject *bytes)
{
    uint32_t sessions[MAX_EXPECTED];
    Py_ssize_t count = is_open(self) ? copy_items(bytes, sessions, sizeof *sessions, MAX_EXPECTED) : -1;

    return count < 0 ? NULL : none_unless(prober_expect(self->prober, sessions, (size_t)count));
}

static PyObject *prober_alarm_method(Prober *self, PyObject *Py_UNUSED(ignored))
{
    return is_open(self) ? PyLong_FromLong(prober_alarm_fd(self->prober)) : NULL;
}

static PyObject *prober_drain_method(Prober *self, PyObject *Py_UNUSED(ignored))
{
    const struct record *records;
    struct prober_counts counts;

    if (!is_open(self))
        return NULL;
    size_t count = prober_drain(self->prober, &records, &counts);

    return Py_BuildValue("y#KKKL", records, (Py_ssize_t)(count * sizeof *records), (unsigned long long)counts.rounds,
                         (unsigned long long)counts.send_errors, (unsigned long long)counts.dropped,
                         (long long)counts.nic_uncertainty_ns);
}

static PyObject *prober_take_hops_method(Prober *self, PyObject *Py_UNUSED(ignored))
{
    struct hop hops[MAX_HOPS_KEPT];

    if (!is_open(self))
        return NULL;
    size_t count = prober_take_hops(self->prober, hops);

    return PyBytes_FromStringAndSize((const char *)hops, (Py_ssize_t)(count * sizeof *hops));
}

static PyMethodDef prober_methods[] = {
    {"feed", (PyCFunction)prober_feed_method, METH_VARARGS, NULL},
    {"use_nics", (PyCFunction)prober_use_nics_method, METH_O, NULL},
    {"end", (PyCFunction)prober_end_method, METH_VARARGS, NULL},
    {"expect", (PyCFunction)prober_expect_method, METH_O, NULL},
    {"alarm", (PyCFunction)prober_alarm_method, METH_NOARGS, NULL},
    {"drain", (PyCFunction)prober_drain_method, METH_NOARGS, NULL},
    {"take_hops", (PyCFunction)prober_take_hops_method, METH_NOARGS, NULL},
    {"close", (PyCFunction)prober_close, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject ProberType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.linux._native.Prober",
    .tp_basicsize = sizeof(Prober),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = prober_new,
    .tp_dealloc = (destructor)prober_dealloc,
    .tp_methods = prober_methods,
};

/* The page's writer. The caller keeps the buffer mapped. */

static int as_page(PyObject *object, void *page)
{
    Py_buffer view;

    if (PyObject_GetBuffer(object, &view, PyBUF_WRITABLE))
        return 0;
    bool fits = (size_t)view.len >= sizeof(struct page) && (uintptr_t)view.buf % _Alignof(struct page) == 0;

    *(struct page **)page = view.buf;
    PyBuffer_Release(&view);
    if (!fits)
        PyErr_SetString(PyExc_ValueError, "that buffer cannot hold a page");
    return fits;
}

static PyObject *format_page(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct page *page;
    char boot_id[BOOT_ID_SIZE];

    if (!PyArg_ParseTuple(arguments, "O&O&", as_page, &page, as_boot_id, boot_id))
        return NULL;
    page_format(page, boot_id);
    Py_RETURN_NONE;
}

static PyObject *is_usable_page(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct page *page;
    char boot_id[BOOT_ID_SIZE];

    if (!PyArg_ParseTuple(arguments, "O&O&", as_page, &page, as_boot_id, boot_id))
        return NULL;
    return PyBool_FromLong(page_is_usable(page, boot_id));
}

static PyObject *last_segment(PyObject *Py_UNUSED(module), PyObject *argument)
{
    struct page *page;
    struct segment segment;

    if (!as_page(argument, &page))
        return NULL;
    if (page_find(page, INT64_MAX, &segment) != OUTCOME_OK)
        Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((const char *)&segment, sizeof segment);
}

static PyObject *add_segment(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct page *page;
    struct segment segment;
    const char *bytes;
    Py_ssize_t size;

    if (!PyArg_ParseTuple(arguments, "O&y#", as_page, &page, &bytes, &size))
        return NULL;
    if (size != sizeof segment)
        return PyErr_Format(PyExc_ValueError, "a segment has %zu bytes", sizeof segment);
    memcpy(&segment, bytes, sizeof segment);
    return PyBool_FromLong(page_add_segment(page, &segment, clock_raw_ns()));
}

static PyObject *add_knot(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct page *page;
    long long raw_ns, system_ns, uncertainty_ns;
    double rate;

    if (!PyArg_ParseTuple(arguments, "O&LLLd", as_page, &page, &raw_ns, &system_ns, &uncertainty_ns, &rate))
        return NULL;
    page_add_knot(page, (struct knot){.raw_ns = raw_ns, .system_ns = system_ns, .uncertainty_ns = uncertainty_ns, .rate = rate});
    Py_RETURN_NONE;
}

/* The system clock's discipline. */

static PyObject *read_discipline(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    struct discipline now;

    if (steering_read(&now))
        return PyErr_SetFromErrno(PyExc_OSError);
    return Py_BuildValue("dLOOi", now.rate, (long long)now.max_error_ns, now.synchronised ? Py_True : Py_False,
                         now.has_loop ? Py_True : Py_False, now.leap);
}

static PyObject *try_steering(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return none_unless(steering_try());
}

static PyObject *take_clock(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return none_unless(steering_take());
}

static PyObject *set_clock_rate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    double rate;

    return PyArg_ParseTuple(arguments, "d", &rate) ? none_unless(steering_set_rate(rate)) : NULL;
}

static PyObject *step_clock(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    long long step_ns;

    return PyArg_ParseTuple(arguments, "L", &step_ns) ? none_unless(steering_step(step_ns)) : NULL;
}

static PyObject *vouch_for_clock(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    long long max_ns, estimated_ns;

    if (!PyArg_ParseTuple(arguments, "LL", &max_ns, &estimated_ns))
        return NULL;
    return none_unless(steering_vouch(max_ns, estimated_ns));
}

/* The module. */

static PyObject *register_types(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *type, *given[3];

    if (!PyArg_ParseTuple(arguments, "O!OOO", &PyType_Type, &type, &given[STATE_SYNCED], &given[STATE_HOLDOVER],
                          &given[STATE_UNSYNCED]))
        return NULL;
    Py_CLEAR(time_type);
    for (size_t i = 0; i < TIME_FIELD_COUNT; i++) {
        Py_XSETREF(time_slots[i], PyObject_GetAttrString(type, TIME_FIELDS[i]));
        if (!time_slots[i] || !Py_TYPE(time_slots[i])->tp_descr_set)
            return PyErr_Format(PyExc_TypeError, "Time needs a slot named %s", TIME_FIELDS[i]);
    }
    for (size_t i = 0; i < 3; i++)
        Py_XSETREF(states[i], Py_NewRef(given[i]));
    time_type = Py_NewRef(type);
    Py_RETURN_NONE;
}

static PyObject *raw_ns(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromLongLong(clock_raw_ns());
}

static PyObject *read_clocks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    struct bracket now = clock_bracket();

    return Py_BuildValue("LLL", (long long)now.raw_ns, (long long)now.system_ns, (long long)now.width_ns);
}

static PyObject *nic_method(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int fd;

    if (!PyArg_ParseTuple(arguments, "i", &fd))
        return NULL;
    int method = nic_clock_method(fd);

    return method < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(method);
}

static PyObject *withhold_clock_setting(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    clock_withhold_setting();
    Py_RETURN_NONE;
}

static PyObject *convert_records(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer ring, records;

    if (!PyArg_ParseTuple(arguments, "w*w*", &ring, &records))
        return NULL;
    bool fits = ring.len == sizeof(struct bracket_ring) && (size_t)records.len % sizeof(struct record) == 0 &&
                ((uintptr_t)ring.buf | (uintptr_t)records.buf) % _Alignof(int64_t) == 0;

    if (fits)
        records_to_raw(ring.buf, records.buf, (size_t)records.len / sizeof(struct record));
    PyBuffer_Release(&ring);
    PyBuffer_Release(&records);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "those are not a bracket ring and whole records");
}

static PyObject *split_port(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int fd;
    unsigned header;

    return PyArg_ParseTuple(arguments, "iI", &fd, &header) ? none_unless(prober_split_port(fd, header)) : NULL;
}

static PyMethodDef functions[] = {
    {"register_types", register_types, METH_VARARGS, NULL},
    {"raw_ns", raw_ns, METH_NOARGS, NULL},
    {"read_clocks", read_clocks, METH_NOARGS, NULL},
    {"nic_method", nic_method, METH_VARARGS, NULL},
    {"read_discipline", read_discipline, METH_NOARGS, NULL},
    {"try_steering", try_steering, METH_NOARGS, NULL},
    {"take_clock", take_clock, METH_NOARGS, NULL},
    {"set_clock_rate", set_clock_rate, METH_VARARGS, NULL},
    {"step_clock", step_clock, METH_VARARGS, NULL},
    {"vouch_for_clock", vouch_for_clock, METH_VARARGS, NULL},
    {"withhold_clock_setting", withhold_clock_setting, METH_NOARGS, NULL},
    {"records_to_raw", convert_records, METH_VARARGS, NULL},
    {"split_port", split_port, METH_VARARGS, NULL},
    {"format_page", format_page, METH_VARARGS, NULL},
    {"is_usable_page", is_usable_page, METH_VARARGS, NULL},
    {"last_segment", last_segment, METH_O, NULL},
    {"add_segment", add_segment, METH_VARARGS, NULL},
    {"add_knot", add_knot, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "huygens.linux._native", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);

    /* A child can be born into another time namespace. */
    clock_find_namespace();
    pthread_atfork(NULL, NULL, clock_find_namespace);
    if (module && (PyModule_AddType(module, &ReaderType) || PyModule_AddType(module, &ProberType) ||
                   PyModule_AddIntConstant(module, "PAGE_SIZE", sizeof(struct page)) ||
                   PyModule_AddIntConstant(module, "BRACKET_RING_SIZE", sizeof(struct bracket_ring)) ||
                   PyModule_AddIntMacro(module, OUTCOME_NOT_RUNNING) ||
                   PyModule_AddIntMacro(module, OUTCOME_NOT_SYNCED) ||
                   PyModule_AddIntMacro(module, OUTCOME_AMBIGUOUS)))
        Py_CLEAR(module);
    return module;
}
