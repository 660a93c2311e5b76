/* Reads the clocks, and steers the system clock. */
#include "module.h"

#include "host/clocks.h"
#include "host/nic_clock.h"
#include "host/steering.h"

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

PyMethodDef clock_functions[] = {
    {"raw_ns", raw_ns, METH_NOARGS, NULL},
    {"read_clocks", read_clocks, METH_NOARGS, NULL},
    {"nic_method", nic_method, METH_VARARGS, NULL},
    {"withhold_clock_setting", withhold_clock_setting, METH_NOARGS, NULL},
    {"read_discipline", read_discipline, METH_NOARGS, NULL},
    {"try_steering", try_steering, METH_NOARGS, NULL},
    {"take_clock", take_clock, METH_NOARGS, NULL},
    {"set_clock_rate", set_clock_rate, METH_VARARGS, NULL},
    {"step_clock", step_clock, METH_VARARGS, NULL},
    {"vouch_for_clock", vouch_for_clock, METH_VARARGS, NULL},
    {0},
};
