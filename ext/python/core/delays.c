#include "module.h"

#include "probing/delays.h"

static int as_probes(PyObject *object, void *target)
{
    struct array *probes = target;

    *probes = ARRAY_OF(struct numbered_probe);
    if (as_array(object, probes) && (probes->count < 1 || probes->count > KEPT_PROBES))
        PyErr_SetString(PyExc_ValueError, "there are no probes, or too many");
    return !PyErr_Occurred();
}

static PyObject *measure_delays(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct array probes;
    struct line sender, receiver;
    int64_t delays_ns[KEPT_PROBES];

    if (!PyArg_ParseTuple(arguments, "O&O&O&", as_probes, &probes, as_line, &sender, as_line, &receiver))
        return NULL;
    struct delay_summary found = delays_measure(probes.items, probes.count, sender, receiver, delays_ns);

    return Py_BuildValue("NL(LL)(LL)", bytes_of(delays_ns, probes.count, sizeof *delays_ns), (long long)found.least_ns,
                         (long long)found.quickest.sent_ns, (long long)found.quickest.arrived_ns,
                         (long long)found.first_arrived_ns, (long long)found.last_arrived_ns);
}

static PyObject *median_probe(PyObject *Py_UNUSED(module), PyObject *argument)
{
    struct array probes;
    int64_t scratch[KEPT_PROBES];

    if (!as_probes(argument, &probes))
        return NULL;
    struct probe middle = delays_middle(probes.items, probes.count, scratch);

    return Py_BuildValue("LL", (long long)middle.sent_ns, (long long)middle.arrived_ns);
}

static PyObject *delay_quantiles(PyObject *Py_UNUSED(module), PyObject *argument)
{
    struct array delays = ARRAY_OF(int64_t);

    if (!as_array(argument, &delays))
        return NULL;
    if (!delays.count)
        return PyErr_Format(PyExc_ValueError, "there are no delays");
    int64_t *copy = PyMem_New(int64_t, delays.count);
    size_t last = delays.count - 1, middle = last / 2, high = (size_t)rint(0.99 * (double)last);

    if (!copy)
        return PyErr_NoMemory();
    memcpy(copy, delays.items, delays.count * sizeof *copy);
    /* Each selection leaves the smaller values before its own, and the larger ones after. */
    long long middle_ns = delays_select(copy, delays.count, middle), least_ns = delays_select(copy, middle + 1, 0);
    long long high_ns = high == middle ? middle_ns : delays_select(copy + middle + 1, last - middle, high - middle - 1);
    long long most_ns = high == last ? high_ns : delays_select(copy + high + 1, last - high, last - high - 1);

    PyMem_Free(copy);
    return Py_BuildValue("LLLL", least_ns, middle_ns, high_ns, most_ns);
}

static PyObject *count_delays(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct array delays = ARRAY_OF(int64_t), edges = ARRAY_OF(int64_t);
    Py_buffer buckets;

    if (!PyArg_ParseTuple(arguments, "O&O&w*", as_array, &delays, as_array, &edges, &buckets))
        return NULL;
    bool fits = (size_t)buckets.len == (edges.count + 1) * sizeof(int64_t);
    int64_t total_ns = fits ? delays_count(delays.items, delays.count, edges.items, edges.count, buckets.buf) : 0;

    PyBuffer_Release(&buckets);
    return fits ? PyLong_FromLongLong(total_ns) : PyErr_Format(PyExc_ValueError, "the buckets do not fit the edges");
}

PyMethodDef delay_functions[] = {
    {"measure_delays", measure_delays, METH_VARARGS, NULL},
    {"median_probe", median_probe, METH_O, NULL},
    {"delay_quantiles", delay_quantiles, METH_O, NULL},
    {"count_delays", count_delays, METH_VARARGS, NULL},
    {0},
};
