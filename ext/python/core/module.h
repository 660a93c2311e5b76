/* huygens.core._native: the work that is done for each probe or edge. Like the rest of the core, it has no I/O. */
#ifndef HUYGENS_CORE_MODULE_H
#define HUYGENS_CORE_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "numbers.h"
#include "probing/timestamp_buffer.h"

typedef struct {
    PyObject_HEAD
    struct timestamp_buffer buffer;
} TimestampBuffer;

extern PyTypeObject TimestampBufferType, FlowReceiverType, EdgeEstimatorType;
extern PyMethodDef record_functions[], delay_functions[], estimator_functions[], path_functions[];

/* The items in a bytes object, which must outlive this. */
struct array {
    size_t item_size, count;
    const void *items;
};

#define ARRAY_OF(type) ((struct array){.item_size = sizeof(type)})

/* Converters for the "O&" format: to an array whose item size is set, to a line, to a column, and to a
 * sequence number. */
int as_array(PyObject *object, void *array);
int as_line(PyObject *object, void *line);
int as_column(PyObject *object, void *column);
int as_sequence(PyObject *object, void *sequence);

PyObject *bytes_of(const void *items, size_t count, size_t item_size);
PyObject *optional_float(bool is_known, double value);

#endif
