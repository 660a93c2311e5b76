/* Makes trains, sorts the probe thread's records, and checks the tags of arrivals. */
#include "module.h"

#include <endian.h>

/* One hash of a train's number gives the tags of all its probes. `keyed` is one of hashlib's. */
static bool hash_train(PyObject *keyed, int64_t train, uint8_t tags[TRAIN_LENGTH][TAG_SIZE])
{
    static PyObject *copy, *update, *digest;
    uint64_t number = htobe64((uint64_t)train);

    if (!digest && !((copy = PyUnicode_InternFromString("copy")) && (update = PyUnicode_InternFromString("update")) &&
                     (digest = PyUnicode_InternFromString("digest"))))
        return false;
    PyObject *input = bytes_of(&number, 1, sizeof number);
    PyObject *state = input ? PyObject_CallMethodNoArgs(keyed, copy) : NULL;
    PyObject *updated = state ? PyObject_CallMethodOneArg(state, update, input) : NULL;
    PyObject *output = updated ? PyObject_CallMethodNoArgs(state, digest) : NULL;

    if (output && PyBytes_Check(output) && PyBytes_GET_SIZE(output) == TRAIN_LENGTH * TAG_SIZE)
        memcpy(tags, PyBytes_AS_STRING(output), TRAIN_LENGTH * TAG_SIZE);
    else if (output)
        PyErr_SetString(PyExc_ValueError, "that hash does not give a train's tags");
    Py_XDECREF(input);
    Py_XDECREF(state);
    Py_XDECREF(updated);
    Py_XDECREF(output);
    return !PyErr_Occurred();
}

static PyObject *make_trains(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *keyed;
    unsigned header, session;
    unsigned short count;
    int64_t first;

    if (!PyArg_ParseTuple(arguments, "OIIO&H", &keyed, &header, &session, as_sequence, &first, &count))
        return NULL;
    PyObject *trains = bytes_of(NULL, count, TRAIN_SIZE);
    uint32_t header_bytes = htobe32(header);

    for (int train = 0; trains && train < count; train++) {
        struct wire_probe *probes = (struct wire_probe *)PyBytes_AS_STRING(trains) + train * TRAIN_LENGTH;
        uint8_t tags[TRAIN_LENGTH][TAG_SIZE];

        if (!hash_train(keyed, first + train, tags))
            Py_CLEAR(trains);
        for (int i = 0; trains && i < TRAIN_LENGTH; i++) {
            probes[i].session = htobe32(session);
            probes[i].sequence = htobe64((uint64_t)((first + train) * TRAIN_LENGTH + i));
            memcpy(probes[i].header, &header_bytes, sizeof header_bytes);
            memcpy(probes[i].tag, tags[i], TAG_SIZE);
        }
    }
    return trains;
}

/* It takes as long wherever they differ. */
static bool is_same_tag(const volatile uint8_t *one, const volatile uint8_t *other)
{
    uint8_t difference = 0;

    for (int i = 0; i < TAG_SIZE; i++)
        difference |= one[i] ^ other[i];
    return !difference;
}

static PyObject *keep_authentic(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *keyed;
    struct array given = ARRAY_OF(struct arrival);
    uint8_t tags[TRAIN_LENGTH][TAG_SIZE];
    int64_t train = -1;
    int hashes_left;
    size_t count = 0;

    if (!PyArg_ParseTuple(arguments, "OO&i", &keyed, as_array, &given, &hashes_left))
        return NULL;
    struct arrival *kept = PyMem_New(struct arrival, given.count);

    if (!kept)
        return PyErr_NoMemory();
    for (const struct arrival *each = given.items, *end = each + given.count; each < end; each++) {
        if (each->sequence < 0)
            continue;
        if (each->sequence / TRAIN_LENGTH != train &&
            (hashes_left-- <= 0 || !hash_train(keyed, train = each->sequence / TRAIN_LENGTH, tags)))
            break;
        if (is_same_tag(each->tag, tags[each->sequence % TRAIN_LENGTH]))
            kept[count++] = *each;
    }
    PyObject *result = PyErr_Occurred() ? NULL
                                        : Py_BuildValue("Nn", bytes_of(kept, count, sizeof *kept),
                                                        (Py_ssize_t)(given.count - count));

    PyMem_Free(kept);
    return result;
}

/* A dict with the bytes of each group of sorted items. */
static PyObject *by_group(const char *items, size_t count, size_t item_size)
{
    PyObject *groups = PyDict_New();

    for (size_t first = 0, end = 0; groups && first < count; first = end) {
        int64_t group = ((const struct sort_key *)(items + first * item_size))->group;

        while (end < count && ((const struct sort_key *)(items + end * item_size))->group == group)
            end++;
        PyObject *key = PyLong_FromLongLong(group), *value = bytes_of(items + first * item_size, end - first, item_size);

        if (!key || !value || PyDict_SetItem(groups, key, value))
            Py_CLEAR(groups);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return groups;
}

static PyObject *group_arrivals(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct array records = ARRAY_OF(struct record);
    long long rounds;

    if (!PyArg_ParseTuple(arguments, "O&L", as_array, &records, &rounds))
        return NULL;
    struct arrival *arrivals = PyMem_New(struct arrival, records.count);

    if (!arrivals)
        return PyErr_NoMemory();
    size_t count = sort_arrivals(records.items, records.count, rounds, arrivals);
    PyObject *groups = by_group((const char *)arrivals, count, sizeof *arrivals);

    PyMem_Free(arrivals);
    return groups;
}

static PyObject *group_departures(PyObject *Py_UNUSED(module), PyObject *argument)
{
    struct array records = ARRAY_OF(struct record);
    long long unstamped = 0;

    if (!as_array(argument, &records))
        return NULL;
    struct departure *departures = PyMem_New(struct departure, records.count);

    if (!departures)
        return PyErr_NoMemory();
    size_t count = sort_departures(records.items, records.count, departures);

    /* Flow probes ask for no stamps. */
    for (size_t i = 0; i < count && departures[i].sequence < FIRST_FLOW_SEQUENCE; i++)
        unstamped += (departures[i].kind == RECORD_SENT) - (departures[i].kind == RECORD_STAMPED);
    PyObject *result = Py_BuildValue("NL", by_group((const char *)departures, count, sizeof *departures), unstamped);

    PyMem_Free(departures);
    return result;
}

static PyObject *clock_readings(PyObject *Py_UNUSED(module), PyObject *argument)
{
    struct array records = ARRAY_OF(struct record);
    PyObject *readings = as_array(argument, &records) ? PyList_New(0) : NULL;

    for (size_t i = 0; readings && i < records.count; i++) {
        const struct record *record = (const struct record *)records.items + i;
        long long system_ns;

        if (record->kind != RECORD_CLOCKS)
            continue;
        memcpy(&system_ns, record->data, sizeof system_ns);
        PyObject *reading = Py_BuildValue("LL", (long long)record->time_ns, system_ns);

        if (!reading || PyList_Append(readings, reading))
            Py_CLEAR(readings);
        Py_XDECREF(reading);
    }
    return readings;
}

PyMethodDef record_functions[] = {
    {"make_trains", make_trains, METH_VARARGS, NULL},
    {"keep_authentic", keep_authentic, METH_VARARGS, NULL},
    {"group_arrivals", group_arrivals, METH_VARARGS, NULL},
    {"group_departures", group_departures, METH_O, NULL},
    {"clock_readings", clock_readings, METH_O, NULL},
    {0},
};
