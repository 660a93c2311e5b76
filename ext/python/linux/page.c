/* Writes the page, and ClockBound's segments. The caller keeps the buffer mapped. */
#include "module.h"

#include "host/clockbound.h"
#include "host/page.h"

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

static PyObject *write_clockbound(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    int version, status;
    unsigned drift_ppb;
    long long as_of_ns, void_after_ns, bound_ns;

    if (!PyArg_ParseTuple(arguments, "w*iLLLIi", &view, &version, &as_of_ns, &void_after_ns, &bound_ns, &drift_ppb, &status))
        return NULL;
    bool fits = (size_t)view.len == clockbound_size(version) && (uintptr_t)view.buf % 8 == 0;

    if (fits)
        clockbound_write(view.buf, version, (struct clock_bound){as_of_ns, void_after_ns, bound_ns, drift_ppb, status});
    PyBuffer_Release(&view);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "that buffer is not a segment of that version");
}

PyMethodDef page_functions[] = {
    {"write_clockbound", write_clockbound, METH_VARARGS, NULL},
    {"format_page", format_page, METH_VARARGS, NULL},
    {"is_usable_page", is_usable_page, METH_VARARGS, NULL},
    {"last_segment", last_segment, METH_O, NULL},
    {"add_segment", add_segment, METH_VARARGS, NULL},
    {"add_knot", add_knot, METH_VARARGS, NULL},
    {0},
};
