#include "module.h"

#include <structmember.h>

static int init(TimestampBuffer *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"", "is_outbound", NULL};
    int64_t first;
    int is_outbound;

    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&$p", names, as_sequence, &first, &is_outbound))
        return -1;
    buffer_init(&self->buffer, first, is_outbound);
    return 0;
}

static PyObject *reach(TimestampBuffer *self, PyObject *argument)
{
    int64_t sequence;

    if (!as_sequence(argument, &sequence))
        return NULL;
    buffer_reach(&self->buffer, sequence);
    Py_RETURN_NONE;
}

static PyObject *note_departures(TimestampBuffer *self, PyObject *arguments)
{
    struct array departures = ARRAY_OF(struct departure);
    int kind;

    if (!PyArg_ParseTuple(arguments, "O&i", as_array, &departures, &kind))
        return NULL;
    struct departure_counts counts = buffer_note_departures(&self->buffer, departures.items, departures.count, kind);

    return Py_BuildValue("iiL", counts.kernel_stamps, counts.nic_stamps, (long long)counts.wait_ns);
}

static PyObject *note_arrivals(TimestampBuffer *self, PyObject *arguments)
{
    struct array arrivals = ARRAY_OF(struct arrival);
    long long end, counted;
    int by_nics;

    if (!PyArg_ParseTuple(arguments, "O&LLp", as_array, &arrivals, &end, &counted, &by_nics))
        return NULL;
    struct arrival_counts counts =
        buffer_note_arrivals(&self->buffer, arrivals.items, arrivals.count, end, counted, by_nics);

    return Py_BuildValue("iiiiiiL", counts.fresh, counts.replays, counts.nic_stamps, counts.late, counts.cut_short,
                         counts.gaps, (long long)counts.round);
}

static PyObject *note_column(TimestampBuffer *self, PyObject *argument)
{
    struct column column;
    bool has_early;

    if (!as_column(argument, &column))
        return NULL;
    int fresh = buffer_note_column(&self->buffer, &column, &has_early);

    return Py_BuildValue("iO", fresh, has_early ? Py_True : Py_False);
}

static PyObject *arrivals_from(TimestampBuffer *self, PyObject *argument)
{
    int64_t sequence;

    return as_sequence(argument, &sequence) ? PyLong_FromLong(buffer_arrivals_from(&self->buffer, sequence)) : NULL;
}

static PyObject *take_unreported(TimestampBuffer *self, PyObject *Py_UNUSED(ignored))
{
    struct stamp stamps[KEPT_PROBES];
    uint8_t rows[KEPT_PROBES * COLUMN_ROW_SIZE];
    struct column column = column_pack(stamps, buffer_take_unreported(&self->buffer, stamps), rows);

    return Py_BuildValue("LLN", (long long)column.origin.sequence, (long long)column.origin.time_ns,
                         bytes_of(rows, column.count, COLUMN_ROW_SIZE));
}

static PyObject *take_probes(TimestampBuffer *self, PyObject *Py_UNUSED(ignored))
{
    struct numbered_probe probes[KEPT_PROBES];

    return bytes_of(probes, buffer_take_probes(&self->buffer, probes), sizeof *probes);
}

static PyObject *discard(TimestampBuffer *self, PyObject *Py_UNUSED(ignored))
{
    buffer_discard(&self->buffer);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"reach", (PyCFunction)reach, METH_O, NULL},
    {"note_departures", (PyCFunction)note_departures, METH_VARARGS, NULL},
    {"note_arrivals", (PyCFunction)note_arrivals, METH_VARARGS, NULL},
    {"note_column", (PyCFunction)note_column, METH_O, NULL},
    {"arrivals_from", (PyCFunction)arrivals_from, METH_O, NULL},
    {"take_unreported", (PyCFunction)take_unreported, METH_NOARGS, NULL},
    {"take_probes", (PyCFunction)take_probes, METH_NOARGS, NULL},
    {"discard", (PyCFunction)discard, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"first", T_LONGLONG, offsetof(TimestampBuffer, buffer.first), READONLY, NULL},
    {"next", T_LONGLONG, offsetof(TimestampBuffer, buffer.next), READONLY, NULL},
    {0},
};

PyTypeObject TimestampBufferType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.core._native.TimestampBuffer",
    .tp_basicsize = sizeof(TimestampBuffer),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)init,
    .tp_methods = methods,
    .tp_members = members,
};
