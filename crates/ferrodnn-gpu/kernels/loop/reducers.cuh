// Running reductions. Each takes terms with `add`, takes in another of its kind with `merge`, and gives its `value`.
#pragma once

template <class T> struct Sum {
  T total = 0;
  DEVICE void add(T term) {
    if constexpr (SAME<T, i64>) total = wrapping_add(total, term);
    else total += term;
  }
  DEVICE void merge(Sum other) { add(other.total); }
  DEVICE T value() const { return total; }
};

template <class T> struct Product {
  T total = 1;
  DEVICE void add(T term) {
    if constexpr (SAME<T, i64>) total = wrapping_mul(total, term);
    else total *= term;
  }
  DEVICE void merge(Product other) { add(other.total); }
  DEVICE T value() const { return total; }
};

template <class T> struct Min {
  T least = SAME<T, i64> ? T(Int64::MAX) : T(infinity());
  DEVICE void add(T term) { least = minimum(least, term); }
  DEVICE void merge(Min other) { add(other.least); }
  DEVICE T value() const { return least; }
};

template <class T> struct Max {
  T greatest = SAME<T, i64> ? T(Int64::MIN) : T(-infinity());
  DEVICE void add(T term) { greatest = maximum(greatest, term); }
  DEVICE void merge(Max other) { add(other.greatest); }
  DEVICE T value() const { return greatest; }
};

// Sums distances from a pivot near the mean, so that a large mean costs no accuracy. A thread's pivot is its first
// term, and every merge moves it to the mean of all the terms so far.
template <class T> struct alignas(16) Variance {
  T count = 0, pivot = 0, distances = 0, squares = 0;

  DEVICE void add(T term) {
    if (count == 0) pivot = term;
    T distance = term - pivot;
    count += 1, distances += distance, squares += distance * distance;
  }

  DEVICE void merge(Variance other) {
    T total = count + other.count, base = count > 0 ? pivot : other.pivot;
    // Any pivot gives the same variance, so this one need not be exact.
    T mean = base + (distances + other.distances + other.count * (other.pivot - base)) * approximate_divide(1, greater<float>(total, 1));
    move_pivot(mean), other.move_pivot(mean);
    count = total, distances += other.distances, squares += other.squares;
  }

  DEVICE T value() const {
    T offset = distances * (1 / count);
    return maximum(squares * (1 / count) - offset * offset, T(0));
  }

 private:
  DEVICE void move_pivot(T to) {
    T shift = pivot - to;
    squares += shift * (2 * distances + count * shift), distances += count * shift, pivot = to;
  }
};
