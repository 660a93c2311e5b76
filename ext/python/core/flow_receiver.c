#include "module.h"

#include <structmember.h>

#include "probing/flow_receiver.h"

typedef struct {
    PyObject_HEAD
    struct flow_receiver receiver;
} FlowReceiver;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    long long now_ns;
    int64_t next;
    FlowReceiver *self =
        PyArg_ParseTuple(arguments, "LO&", &now_ns, as_sequence, &next) ? (FlowReceiver *)type->tp_alloc(type, 0) : NULL;

    if (self)
        flows_init(&self->receiver, now_ns, next);
    return (PyObject *)self;
}

static PyObject *announce(FlowReceiver *self, PyObject *arguments)
{
    long long now_ns, sweep_ns;
    int64_t next;
    struct column sent;

    if (!PyArg_ParseTuple(arguments, "LO&LO&", &now_ns, as_sequence, &next, &sweep_ns, as_column, &sent))
        return NULL;
    flows_announce(&self->receiver, now_ns, next, sweep_ns, &sent);
    Py_RETURN_NONE;
}

static PyObject *arrive(FlowReceiver *self, PyObject *arguments)
{
    struct array arrivals = ARRAY_OF(struct arrival);
    long long now_ns;

    if (!PyArg_ParseTuple(arguments, "LO&", &now_ns, as_array, &arrivals))
        return NULL;
    int64_t round = flows_arrive(&self->receiver, now_ns, arrivals.items, arrivals.count);

    return round < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(round);
}

static PyObject *excuse(FlowReceiver *self, PyObject *arguments)
{
    long long now_ns;

    if (!PyArg_ParseTuple(arguments, "L", &now_ns))
        return NULL;
    flows_excuse(&self->receiver, now_ns);
    Py_RETURN_NONE;
}

static bool read_scale(PyObject *object, struct delay_scale *scale)
{
    long long empty_ns = 0;
    bool is_read = PyArg_Parse(object, "(O&O&Ldd)", as_line, &scale->own, as_line, &scale->theirs, &empty_ns,
                               &scale->min_excess_ns, &scale->excess_share);

    scale->empty_ns = empty_ns;
    return is_read;
}

static PyObject *close_report(FlowReceiver *self, PyObject *arguments)
{
    PyObject *given;
    struct delay_scale scale;
    struct flow_counts counts;
    char queues_ms[FLOWS][2];
    long long now_ns;
    int is_silent;

    if (!PyArg_ParseTuple(arguments, "LOp", &now_ns, &given, &is_silent) || (given != Py_None && !read_scale(given, &scale)))
        return NULL;
    if (!flows_close(&self->receiver, now_ns, given == Py_None ? NULL : &scale, is_silent, &counts))
        Py_RETURN_NONE;
    if (counts.is_calm)
        return Py_BuildValue("iO", counts.sweeps, Py_None);
    for (int i = 0; i < FLOWS; i++)
        if (PyFloat_Pack2(self->receiver.flows[i].queue_ms, queues_ms[i], 1))
            return NULL;
    return Py_BuildValue("i(NNNN)", counts.sweeps, bytes_of(counts.lost, FLOWS, 1), bytes_of(counts.missed, FLOWS, 1),
                         bytes_of(counts.queued, FLOWS, 1), bytes_of(queues_ms, FLOWS, sizeof *queues_ms));
}

static PyObject *troubled(FlowReceiver *self, PyObject *Py_UNUSED(ignored))
{
    uint8_t flows[FLOWS];
    size_t count = 0;

    for (int i = 0; i < FLOWS; i++)
        if (flows_is_troubled(&self->receiver, i))
            flows[count++] = (uint8_t)(1 + i);
    return bytes_of(flows, count, 1);
}

static PyObject *flow_state(FlowReceiver *self, PyObject *argument)
{
    long index = PyLong_AsLong(argument);

    if (index < 0 || index >= FLOWS)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_IndexError, "there are %d flows", FLOWS);
    const struct flow *flow = &self->receiver.flows[index];
    PyObject *delays_ns = PyList_New((Py_ssize_t)flow->delays_ns.count);

    for (size_t i = 0; delays_ns && i < flow->delays_ns.count; i++) {
        PyObject *delay_ns = PyLong_FromLongLong(round_ns(flow->delays_ns.values[i]));

        if (delay_ns)
            PyList_SET_ITEM(delays_ns, (Py_ssize_t)i, delay_ns);
        else
            Py_CLEAR(delays_ns);
    }
    return Py_BuildValue("LiniN", (long long)flow->heard_ns, flow->missed,
                         (Py_ssize_t)MIN(self->receiver.sweep_count, KEPT_SWEEPS),
                         flows_lost(&self->receiver, (int)index), delays_ns);
}

static PyMethodDef methods[] = {
    {"announce", (PyCFunction)announce, METH_VARARGS, NULL},
    {"arrive", (PyCFunction)arrive, METH_VARARGS, NULL},
    {"excuse", (PyCFunction)excuse, METH_VARARGS, NULL},
    {"close", (PyCFunction)close_report, METH_VARARGS, NULL},
    {"troubled", (PyCFunction)troubled, METH_NOARGS, NULL},
    {"flow", (PyCFunction)flow_state, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {{"first", T_LONGLONG, offsetof(FlowReceiver, receiver.start), READONLY, NULL}, {0}};

PyTypeObject FlowReceiverType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.core._native.FlowReceiver",
    .tp_basicsize = sizeof(FlowReceiver),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_methods = methods,
    .tp_members = members,
};
