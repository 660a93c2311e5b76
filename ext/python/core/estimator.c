#include "module.h"

#include <structmember.h>

#include "estimator/edge.h"

typedef struct {
    PyObject_HEAD
    struct edge_estimator estimator;
} EdgeEstimator;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    double max_drift;
    int has_purity, has_tx_latency, has_svm;
    EdgeEstimator *self = PyArg_ParseTuple(arguments, "dppp", &max_drift, &has_purity, &has_tx_latency, &has_svm)
                              ? (EdgeEstimator *)type->tp_alloc(type, 0)
                              : NULL;

    if (self) {
        edge_init(&self->estimator, max_drift);
        self->estimator.filter.samples.skips_purity = !has_purity;
        self->estimator.filter.samples.skips_tx_latency = !has_tx_latency;
        self->estimator.filter.fit = has_svm ? svm_fit : min_filter_fit;
    }
    return (PyObject *)self;
}

static PyObject *restart(EdgeEstimator *self, PyObject *Py_UNUSED(ignored))
{
    edge_restart(&self->estimator);
    Py_RETURN_NONE;
}

static PyObject *update(EdgeEstimator *self, PyObject *arguments)
{
    TimestampBuffer *buffers[SIDES];
    struct pairs pairs[SIDES];
    struct edge edge;
    long long now_ns, uncertainty_ns;
    int has_user_stamps;

    if (!PyArg_ParseTuple(arguments, "LO!O!Lp", &now_ns, &TimestampBufferType, &buffers[OUTBOUND],
                          &TimestampBufferType, &buffers[INBOUND], &uncertainty_ns, &has_user_stamps))
        return NULL;
    for (enum side side = 0; side < SIDES; side++)
        buffer_take_pairs(&buffers[side]->buffer, &pairs[side]);
    if (!edge_update(&self->estimator, now_ns, pairs, uncertainty_ns, has_user_stamps, &edge))
        Py_RETURN_NONE;
    return Py_BuildValue("Lddddddd", (long long)edge.offset_ns, edge.slope_ppb, edge.sigma_ns, edge.slope_sigma_ppb,
                         edge.delay_ns[OUTBOUND], edge.age_s[OUTBOUND], edge.delay_ns[INBOUND], edge.age_s[INBOUND]);
}

static PyObject *offset_at(EdgeEstimator *self, PyObject *argument)
{
    long long local_ns = PyLong_AsLongLong(argument);

    if (PyErr_Occurred())
        return NULL;
    if (!self->estimator.filter.is_tracking)
        Py_RETURN_NONE;
    return PyLong_FromLongLong(offset_filter_at(&self->estimator.filter, local_ns).ns);
}

static PyObject *floor_ns(EdgeEstimator *self, void *Py_UNUSED(closure))
{
    return optional_float(self->estimator.filter.has_floor, self->estimator.filter.floor.level_ns);
}

static PyMethodDef methods[] = {
    {"restart", (PyCFunction)restart, METH_NOARGS, NULL},
    {"update", (PyCFunction)update, METH_VARARGS, NULL},
    {"offset_at", (PyCFunction)offset_at, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"skew_ns", T_DOUBLE, offsetof(EdgeEstimator, estimator.filter.skew_ns), READONLY, NULL},
    {"purity", T_DOUBLE, offsetof(EdgeEstimator, estimator.filter.samples.pure_share), READONLY, NULL},
    {"wander_ppb2_per_s", T_DOUBLE, offsetof(EdgeEstimator, estimator.filter.wander.ppb2_per_s), READONLY, NULL},
    {"is_impossible", T_BOOL, offsetof(EdgeEstimator, estimator.filter.is_impossible), READONLY, NULL},
    {"is_queued", T_BOOL, offsetof(EdgeEstimator, estimator.filter.is_queued), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {{"floor_ns", (getter)floor_ns, NULL, NULL, NULL}, {0}};

PyTypeObject EdgeEstimatorType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "huygens.core._native.EdgeEstimator",
    .tp_basicsize = sizeof(EdgeEstimator),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};

static PyObject *fit_margin(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct array above = ARRAY_OF(struct point), below = ARRAY_OF(struct point);
    double stiffness, share;

    if (!PyArg_ParseTuple(arguments, "O&O&dd", as_array, &above, as_array, &below, &stiffness, &share))
        return NULL;
    if (!MIN(above.count, below.count) || MAX(above.count, below.count) > MAX_SVM_POINTS || !(share >= 0 && share <= 1))
        return PyErr_Format(PyExc_ValueError, "each side needs 1 to %d points, and a share of them", MAX_SVM_POINTS);
    struct margin fit = svm_fit((struct points[]){{above.items, above.count}, {below.items, below.count}}, stiffness, share);

    return Py_BuildValue("ddddd", fit.time_s, fit.offset_ns, fit.slope_ppb, fit.floor_ns, fit.variance_ns2);
}

PyMethodDef estimator_functions[] = {{"fit_margin", fit_margin, METH_VARARGS, NULL}, {0}};
