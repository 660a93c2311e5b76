/* huygens.linux._native: the Python interface to the probe thread, the clocks and the shared page. */
#ifndef HUYGENS_LINUX_MODULE_H
#define HUYGENS_LINUX_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

extern PyTypeObject ReaderType, ProberType;
extern PyMethodDef reader_functions[], prober_functions[], page_functions[], clock_functions[], datagram_functions[];

/* For the C functions that return 0, or -1 and set errno. */
PyObject *none_unless(int failed);
/* Copies a boot id into a buffer of BOOT_ID_SIZE. For the "O&" format. */
int as_boot_id(PyObject *object, void *target);

#endif
