/* These never block, so they keep the GIL: a coordinator would wait for its solver to give it back. */
#include "module.h"

#include <sys/socket.h>

#include "host/datagrams.h"

static PyObject *make_route(PyTypeObject *type, const struct datagram *datagram)
{
    PyObject *fields[] = {PyUnicode_FromString(datagram->local), PyUnicode_FromString(datagram->remote),
                          PyLong_FromLong(datagram->port), PyLong_FromLong(datagram->interface)};
    PyObject *route = fields[0] && fields[1] && fields[2] && fields[3] ? type->tp_alloc(type, 4) : NULL;

    for (int i = 0; i < 4; i++) {
        if (route)
            PyTuple_SET_ITEM(route, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    }
    return route;
}

static PyObject *receive_datagrams(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct datagram datagrams[DATAGRAM_BATCH];
    PyTypeObject *route_type;
    Py_ssize_t limit;
    int fd;

    if (!PyArg_ParseTuple(arguments, "inO!", &fd, &limit, &PyType_Type, &route_type))
        return NULL;
    if (!PyType_IsSubtype(route_type, &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "a route is a named tuple");
    PyObject *received = PyList_New(0);

    for (size_t count = DATAGRAM_BATCH; received && count == DATAGRAM_BATCH && PyList_GET_SIZE(received) < limit;) {
        count = datagrams_receive(fd, datagrams);
        for (size_t i = 0; received && i < count; i++) {
            PyObject *pair = Py_BuildValue("Ny#", make_route(route_type, &datagrams[i]), datagrams[i].data,
                                           (Py_ssize_t)datagrams[i].size);

            if (!pair || PyList_Append(received, pair))
                Py_CLEAR(received);
            Py_XDECREF(pair);
        }
    }
    return received;
}

static PyObject *send_datagram(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    char *name, *control, *data;
    Py_ssize_t name_size, control_size, size;
    int fd;

    if (!PyArg_ParseTuple(arguments, "iy#y#y#", &fd, &data, &size, &name, &name_size, &control, &control_size))
        return NULL;
    struct msghdr message = {.msg_name = name, .msg_namelen = (socklen_t)name_size,
                             .msg_iov = &(struct iovec){data, (size_t)size}, .msg_iovlen = 1,
                             .msg_control = control, .msg_controllen = (size_t)control_size};

    return PyBool_FromLong(sendmsg(fd, &message, MSG_DONTWAIT) >= 0);
}

PyMethodDef datagram_functions[] = {
    {"receive_datagrams", receive_datagrams, METH_VARARGS, NULL},
    {"send_datagram", send_datagram, METH_VARARGS, NULL},
    {0},
};
