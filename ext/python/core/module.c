#include "module.h"

#include "estimator/tuning.h"
#include "probing/flow_receiver.h"

static PyObject *raw_ns_name, *ns_name, *rate_name, *sequence_name, *time_ns_name, *rows_name;

int as_array(PyObject *object, void *target)
{
    struct array *array = target;
    char *data;
    Py_ssize_t size;

    if (PyBytes_AsStringAndSize(object, &data, &size))
        return 0;
    array->items = data;
    array->count = (size_t)size / array->item_size;
    return 1;
}

int as_sequence(PyObject *object, void *target)
{
    int64_t sequence = *(int64_t *)target = PyLong_AsLongLong(object);

    if (!PyErr_Occurred() && (sequence < 0 || sequence > INT64_C(1) << 62))
        PyErr_SetString(PyExc_ValueError, "that is no sequence number");
    return !PyErr_Occurred();
}

static bool read_integer(PyObject *object, PyObject *name, int64_t *value)
{
    PyObject *field = PyObject_GetAttr(object, name);

    *value = field ? PyLong_AsLongLong(field) : -1;
    Py_XDECREF(field);
    return !PyErr_Occurred();
}

int as_line(PyObject *object, void *target)
{
    struct line *line = target;
    PyObject *rate = PyObject_GetAttr(object, rate_name);

    line->rate = rate ? PyFloat_AsDouble(rate) : 0;
    Py_XDECREF(rate);
    return !PyErr_Occurred() && read_integer(object, raw_ns_name, &line->raw_ns) &&
           read_integer(object, ns_name, &line->ns);
}

/* The message is frozen, so it keeps its rows alive. */
int as_column(PyObject *object, void *target)
{
    struct column *column = target;
    struct array array = {.item_size = COLUMN_ROW_SIZE};
    PyObject *rows = PyObject_GetAttr(object, rows_name);
    bool has_rows = rows && as_array(rows, &array);

    Py_XDECREF(rows);
    *column = (struct column){.rows = array.items, .count = array.count};
    return has_rows && read_integer(object, sequence_name, &column->origin.sequence) &&
           read_integer(object, time_ns_name, &column->origin.time_ns);
}

PyObject *bytes_of(const void *items, size_t count, size_t item_size)
{
    return PyBytes_FromStringAndSize(items, (Py_ssize_t)(count * item_size));
}

PyObject *optional_float(bool is_known, double value)
{
    return is_known ? PyFloat_FromDouble(value) : Py_NewRef(Py_None);
}

static bool intern_names(void)
{
    return (raw_ns_name = PyUnicode_InternFromString("raw_ns")) && (ns_name = PyUnicode_InternFromString("ns")) &&
           (rate_name = PyUnicode_InternFromString("rate")) &&
           (sequence_name = PyUnicode_InternFromString("sequence")) &&
           (time_ns_name = PyUnicode_InternFromString("time_ns")) && (rows_name = PyUnicode_InternFromString("rows"));
}

/* The stub gives each kind of array its own type. */
static int add_bytes_aliases(PyObject *module)
{
    PyObject *type = (PyObject *)&PyBytes_Type;

    return PyModule_AddObjectRef(module, "Arrivals", type) || PyModule_AddObjectRef(module, "Departures", type) ||
           PyModule_AddObjectRef(module, "Probes", type);
}

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "huygens.core._native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = intern_names() ? PyModule_Create(&definition) : NULL;

    if (module &&
        (PyModule_AddType(module, &TimestampBufferType) || PyModule_AddType(module, &FlowReceiverType) ||
         PyModule_AddType(module, &EdgeEstimatorType) || PyModule_AddFunctions(module, record_functions) ||
         PyModule_AddFunctions(module, delay_functions) || PyModule_AddFunctions(module, estimator_functions) ||
         PyModule_AddFunctions(module, path_functions) ||
         PyModule_AddIntConstant(module, "OLDEST_EVIDENCE_MS", OLDEST_EVIDENCE_NS / 1000000) ||
         PyModule_AddIntMacro(module, FLOW_LATE_NS) || PyModule_AddIntMacro(module, SHOWN_QUEUE_NS) ||
         PyModule_AddIntMacro(module, TROUBLED_MISSED) || add_bytes_aliases(module) ||
         PyModule_AddIntConstant(module, "ARRIVAL_SIZE", sizeof(struct arrival))))
        Py_CLEAR(module);
    return module;
}
