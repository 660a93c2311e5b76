/* Shortest paths by Bellman and Ford's method. Any two hosts are few hops apart, so it needs only a dozen passes
 * over the edges as they come, which takes less time than sorting them for Dijkstra's would. */
#include "module.h"

/* Returns false if an edge has no such end. Lengths are positive. */
static bool shorten(double *distances, size_t size, const uint64_t *tails, const uint64_t *heads,
                    const double *lengths, size_t count)
{
    bool has_changed = true;

    for (size_t i = 0; i < count; i++)
        if (tails[i] >= size || heads[i] >= size)
            return false;
    for (size_t pass = 0; has_changed && pass < size; pass++) {
        has_changed = false;
        for (size_t i = 0; i < count; i++) {
            double distance = distances[tails[i]] + lengths[i];

            if (distance < distances[heads[i]]) {
                distances[heads[i]] = distance;
                has_changed = true;
            }
        }
    }
    return true;
}

static PyObject *shorten_paths(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer distances, tails, heads, lengths;

    if (!PyArg_ParseTuple(arguments, "w*y*y*y*", &distances, &tails, &heads, &lengths))
        return NULL;
    bool fits = tails.len == lengths.len && heads.len == lengths.len;

    Py_BEGIN_ALLOW_THREADS
    fits = fits && shorten(distances.buf, (size_t)distances.len / sizeof(double), tails.buf, heads.buf, lengths.buf,
                           (size_t)lengths.len / sizeof(double));
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&distances);
    PyBuffer_Release(&tails);
    PyBuffer_Release(&heads);
    PyBuffer_Release(&lengths);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "those are not the edges of these hosts");
}

PyMethodDef path_functions[] = {{"shorten_paths", shorten_paths, METH_VARARGS, NULL}, {0}};
