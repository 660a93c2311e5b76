#include "kalman.h"

#include "numbers.h"

static const double wanders_ppb2_per_s[FILTERS] = WANDERS_PPB2_PER_S;

struct estimate estimate_after(struct estimate was, double elapsed_s, double wander_ppb2_per_s)
{
    double added_ppb2 = wander_ppb2_per_s * fabs(elapsed_s), slope_ppb2 = was.slope_variance_ppb2;

    return (struct estimate){
        was.offset_ns + was.slope_ppb * elapsed_s, was.slope_ppb,
        was.variance_ns2 + elapsed_s * (2 * was.covariance + elapsed_s * (slope_ppb2 + added_ppb2 / 3)),
        was.covariance + elapsed_s * (slope_ppb2 + added_ppb2 / 2), slope_ppb2 + added_ppb2};
}

static struct estimate given(struct estimate prior, double offset_ns, double variance_ns2)
{
    double total_ns2 = prior.variance_ns2 + variance_ns2, residual_ns = offset_ns - prior.offset_ns;

    return (struct estimate){prior.offset_ns + prior.variance_ns2 / total_ns2 * residual_ns,
                             prior.slope_ppb + prior.covariance / total_ns2 * residual_ns,
                             prior.variance_ns2 * variance_ns2 / total_ns2,
                             prior.covariance * variance_ns2 / total_ns2,
                             fmax(prior.slope_variance_ppb2 - square(prior.covariance) / total_ns2, 0)};
}

static double sum(const double *values, int count)
{
    double total = 0;

    for (int i = 0; i < count; i++)
        total += values[i];
    return total;
}

static struct estimate blend(const struct estimate *parts, const double *weights, int count)
{
    struct estimate all = {0};
    double total = sum(weights, count);

    for (int i = 0; i < count; i++) {
        all.offset_ns += weights[i] / total * parts[i].offset_ns;
        all.slope_ppb += weights[i] / total * parts[i].slope_ppb;
    }
    for (int i = 0; i < count; i++) {
        double off_ns = parts[i].offset_ns - all.offset_ns, off_ppb = parts[i].slope_ppb - all.slope_ppb;

        all.variance_ns2 += weights[i] / total * (parts[i].variance_ns2 + off_ns * off_ns);
        all.covariance += weights[i] / total * (parts[i].covariance + off_ns * off_ppb);
        all.slope_variance_ppb2 += weights[i] / total * (parts[i].slope_variance_ppb2 + off_ppb * off_ppb);
    }
    return all;
}

/* The geometric mean, or else the fastest filter's least share would decide it. */
static double mean_wander(const double probabilities[FILTERS])
{
    double exponent = 0;

    for (int i = 0; i < FILTERS; i++)
        exponent += probabilities[i] * log(wanders_ppb2_per_s[i]);
    return exp(exponent);
}

void wander_init(struct wander *wander)
{
    *wander = (struct wander){.priors = PRIORS};
    wander->ppb2_per_s = mean_wander(wander->priors);
}

static void learn_wander(struct wander *wander, const double probabilities[FILTERS])
{
    wander->windows = MIN(wander->windows + 1, WANDER_WINDOWS);
    double gain = 1.0 / (wander->windows + PRIOR_WINDOWS);

    for (int i = 0; i < FILTERS; i++)
        wander->priors[i] = fmax(wander->priors[i] + gain * (probabilities[i] - wander->priors[i]), MIN_PRIOR);
    wander->ppb2_per_s *= pow(mean_wander(probabilities) / wander->ppb2_per_s, WANDER_GAIN * gain);
}

void bank_start(struct filter_bank *bank, double time_s, struct estimate first, const struct wander *wander)
{
    bank->time_s = time_s;
    for (int i = 0; i < FILTERS; i++) {
        bank->filters[i] = first;
        bank->probabilities[i] = wander->priors[i];
    }
}

static struct estimate prediction(const struct filter_bank *bank, int filter, double time_s)
{
    return estimate_after(bank->filters[filter], time_s - bank->time_s, wanders_ppb2_per_s[filter]);
}

struct estimate bank_at(const struct filter_bank *bank, double time_s)
{
    struct estimate predictions[FILTERS];

    for (int i = 0; i < FILTERS; i++)
        predictions[i] = prediction(bank, i, time_s);
    return blend(predictions, bank->probabilities, FILTERS);
}

double bank_widest_variance_ns2(const struct filter_bank *bank, double time_s)
{
    double widest_ns2 = 0;

    for (int i = 0; i < FILTERS; i++)
        widest_ns2 = fmax(widest_ns2, prediction(bank, i, time_s).variance_ns2);
    return widest_ns2;
}

void bank_update(struct filter_bank *bank, struct wander *wander, double time_s, double offset_ns,
                 double variance_ns2)
{
    struct estimate updated[FILTERS];
    double likelihoods[FILTERS];

    for (int i = 0; i < FILTERS; i++) {
        struct estimate prior = prediction(bank, i, time_s);
        double total_ns2 = prior.variance_ns2 + variance_ns2, miss = square(offset_ns - prior.offset_ns) / total_ns2;

        likelihoods[i] = bank->probabilities[i] * pow(1 + miss / TAIL_FREEDOM, -(TAIL_FREEDOM + 1) / 2) / sqrt(total_ns2);
        updated[i] = given(prior, offset_ns, variance_ns2);
    }
    struct estimate overall = blend(updated, likelihoods, FILTERS);
    double scale = (1 - SWITCH_CHANCE) / sum(likelihoods, FILTERS);

    for (int i = 0; i < FILTERS; i++) {
        double shares[] = {likelihoods[i] * scale, SWITCH_CHANCE * wander->priors[i]};

        bank->filters[i] = blend((struct estimate[]){updated[i], overall}, shares, 2);
        bank->probabilities[i] = sum(shares, 2);
    }
    bank->time_s = time_s;
    learn_wander(wander, bank->probabilities);
}

void bank_release_offset(struct filter_bank *bank, double variance_ns2)
{
    for (int i = 0; i < FILTERS; i++)
        bank->filters[i].variance_ns2 += variance_ns2;
}

void bank_shift(struct filter_bank *bank, double elapsed_s, double offset_ns)
{
    bank->time_s -= elapsed_s;
    for (int i = 0; i < FILTERS; i++)
        bank->filters[i].offset_ns -= offset_ns;
}
