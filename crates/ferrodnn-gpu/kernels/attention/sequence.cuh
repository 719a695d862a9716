// Tensors of the axes (batch, head, row, column). `row` gives the position of a row's first element, or -1 if the data
// that places it points outside the tensor.
#pragma once

template <class V> struct Dense {
  static constexpr bool IS_RAGGED = false;
  V view;

  DEVICE Index row(Index batch, Index head, Index row) const { return view.position({batch, head, row, 0}); }
};

template <class V, class Starts> struct Ragged {
  static constexpr bool IS_RAGGED = true;
  V view;
  Starts starts;
  Index last_row;  // the greatest position at which a row may start

  DEVICE Index row(Index batch, Index head, Index row) const {
    const i64 start = starts({batch}), position = view.position({0, head, row, 0});
    return start >= 0 && start <= last_row - position ? start + position : -1;
  }
};

template <class V, class Table> struct Paged {
  static constexpr bool IS_RAGGED = false;
  V view;
  Table table;
  Divisor page_rows;
  Index entries, pages;

  DEVICE Index row(Index batch, Index head, Index row) const {
    const Index in_page = page_rows.take_remainder(row);
    const i64 page = row < entries ? i64(table({batch, row})) : -1;
    return within(page, i64(pages)) ? view.position({Index(page), head, in_page, 0}) : -1;
  }
};

template <class Sequence> using ElementOf = typename decltype(Sequence::view)::Type;

// N elements of the row at `position` from `column` on, with zeros from `width` on and for a row that is not there.
template <int N, bool CONTIGUOUS, class Sequence>
DEVICE Packed<ElementOf<Sequence>, N> read_run(const Sequence& sequence, Index position, Index column, Index width) {
  const auto& view = sequence.view;
  Packed<ElementOf<Sequence>, N> run = {};
  if (position < 0 || column >= width) return run;
  if (CONTIGUOUS && (!Sequence::IS_RAGGED || position % N == 0)) return load<N>(view.base, position + column);
  UNROLL for (int i = 0; i < N; i++) {
    run.set_code(i, column + i < width ? load_code(view.base, position + (column + i) * view.strides[3]) : 0);
  }
  return run;
}

// Where an output's row goes, in a batch of which `counted` rows count. A dense output has all its `rows` written.
template <class Sequence>
DEVICE Index output_row(const Sequence& sequence, Index batch, Index head, Index row, Index counted, Index rows) {
  return row < (Sequence::IS_RAGGED ? counted : rows) ? sequence.row(batch, head, row) : -1;
}
