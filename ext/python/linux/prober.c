/* Starts, feeds and drains the probe thread. */
#include "module.h"

#include "host/prober.h"
#include "host/stamps.h"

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
    int asks_nic, in_ptp;
    const char *name, *control, *trains;
    Py_ssize_t name_size, control_size, size;
    struct destination to = {0};

    if (!is_open(self) || !PyArg_ParseTuple(arguments, "Ky#y#ppiIKy#", &stream, &name, &name_size, &control,
                                            &control_size, &asks_nic, &in_ptp, &to.flow, &stride, &first, &trains,
                                            &size))
        return NULL;
    if ((size_t)name_size > sizeof to.name || (size_t)control_size > sizeof to.control || size % TRAIN_SIZE)
        return PyErr_Format(PyExc_ValueError, "the address is too long, or the trains are not whole");
    memcpy(to.name, name, to.name_size = (size_t)name_size);
    memcpy(to.control, control, to.control_size = (size_t)control_size);
    to.asks_nic = asks_nic;
    to.in_ptp = in_ptp;
    return none_unless(
        prober_feed(self->prober, stream, &to, stride, first, (const uint8_t *)trains, (size_t)size / TRAIN_SIZE));
}

static PyObject *prober_use_nics_method(Prober *self, PyObject *arguments)
{
    struct nic nics[MAX_NICS];
    PyObject *packed;
    int ptp_fd;

    if (!is_open(self) || !PyArg_ParseTuple(arguments, "Oi", &packed, &ptp_fd))
        return NULL;
    Py_ssize_t count = copy_items(packed, nics, sizeof *nics, MAX_NICS);

    return count < 0 ? NULL : none_unless(prober_use_nics(self->prober, nics, (size_t)count, ptp_fd));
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
    {"use_nics", (PyCFunction)prober_use_nics_method, METH_VARARGS, NULL},
    {"end", (PyCFunction)prober_end_method, METH_VARARGS, NULL},
    {"expect", (PyCFunction)prober_expect_method, METH_O, NULL},
    {"alarm", (PyCFunction)prober_alarm_method, METH_NOARGS, NULL},
    {"drain", (PyCFunction)prober_drain_method, METH_NOARGS, NULL},
    {"take_hops", (PyCFunction)prober_take_hops_method, METH_NOARGS, NULL},
    {"close", (PyCFunction)prober_close, METH_NOARGS, NULL},
    {0},
};

PyTypeObject ProberType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.linux._native.Prober",
    .tp_basicsize = sizeof(Prober),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = prober_new,
    .tp_dealloc = (destructor)prober_dealloc,
    .tp_methods = prober_methods,
};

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

PyMethodDef prober_functions[] = {
    {"records_to_raw", convert_records, METH_VARARGS, NULL},
    {"split_port", split_port, METH_VARARGS, NULL},
    {0},
};
