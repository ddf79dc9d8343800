// For TMB: one or more series with autoregressive log-variances and a constant correlation.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_MATRIX(y);
  PARAMETER_VECTOR(atanh_phi);
  PARAMETER_VECTOR(log_sigma);
  PARAMETER_VECTOR(mu);
  PARAMETER_VECTOR(lower);
  PARAMETER_MATRIX(h);

  Type cost = 0;
  for (int i = 0; i < y.cols(); i++) {
    Type phi = tanh(atanh_phi(i)), sigma = exp(log_sigma(i));
    cost -= dnorm(h(0, i), Type(0), sigma / sqrt(1 - phi * phi), true);
    for (int t = 1; t < y.rows(); t++) cost -= dnorm(h(t, i), phi * h(t - 1, i), sigma, true);
  }
  if (y.cols() == 1) {
    for (int t = 0; t < y.rows(); t++) {
      cost -= dnorm(y(t, 0), Type(0), exp((mu(0) + h(t, 0)) / 2), true);
    }
    return cost;
  }
  density::UNSTRUCTURED_CORR_t<Type> correlated(lower);
  for (int t = 0; t < y.rows(); t++) {
    vector<Type> log_sd = (mu + vector<Type>(h.row(t))) / Type(2);
    cost += correlated(vector<Type>(y.row(t)) * exp(-log_sd)) + log_sd.sum();
  }
  return cost;
}
