/* Reads the page. The methods keep the GIL, which makes them safe across threads and fork. */
#include "module.h"

#include "host/mapping.h"

static const char *const TIME_FIELDS[] = {"ns",        "error_ns",     "bound_ns", "earliest_ns",
                                          "latest_ns", "utc_bound_ns", "state",    "timescale"};
#define TIME_FIELD_COUNT (sizeof TIME_FIELDS / sizeof *TIME_FIELDS)

static PyObject *time_type, *time_slots[TIME_FIELD_COUNT], *states[3];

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

    reading_hold_back(&reading, clamp_monotonic(self, reading.ns) - reading.ns);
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
        outcome = page_convert(self->mapping.file->page, system_ns, clock_bracket(), &reading);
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

PyTypeObject ReaderType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.linux._native.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)reader_init,
    .tp_dealloc = (destructor)reader_dealloc,
    .tp_methods = reader_methods,
};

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

PyMethodDef reader_functions[] = {
    {"register_types", register_types, METH_VARARGS, NULL},
    {0},
};
