// A recurrent layer's forward pass. For each block of steps, in each direction:
//   projected = input W_ih^T + b_ih     for all of the block's rows
//   recurrent = hidden W_hh^T + b_hh    for each step in turn, followed by its cells
// The weights are read afresh in each call, since they may have changed in any way.
#include "../kernels.h"
#include "cells.h"
#include "steps.h"

namespace seqlabel::SEQLABEL_ISA::recurrent {
namespace {

struct ForwardPass {
  const Recurrence& call;
  const Steps& steps;
  int direction;
  Width<float> units;
  Matrix biases;                   // two rows: b_ih and b_hh
  float* panels;                   // of W_hh^T, if it is worth packing
  Matrix inputs, projected;        // a block's rows; with indices, the whole table's
  Matrix recurrent, hidden, cell;  // by rank

  const RecurrentWeights& weights() const { return call.layer.weights[direction]; }
  Matrix bias(int which) const { return {biases.row(which), 1, biases.columns, 0}; }

  void prepare(Part part) const {
    if (panels) pack(matrix_of(weights().hidden).transposed(), panels, part);
    if (part.index > 0) return;
    int which = 0;
    for (const View<1>* given : {&weights().input_bias, &weights().hidden_bias}) {
      constexpr float kZero = 0;
      const float* source = *given ? &given->at<float>() : &kZero;
      copy_row(source, given->strides[0], biases.columns, biases.row(which++));
    }
    read_states(call.layer.hidden, direction, steps, hidden);
    read_states(call.layer.cell_state, direction, steps, cell);
  }

  void project(const Matrix& rows, Part part) const {
    const Matrix right = matrix_of(weights().input).transposed();
    multiply({rows, right, projected.slice(0, rows.rows), bias(0)}, part);
  }

  // States of zero need no product.
  bool has_product(int64_t t) const { return t > 0 || call.layer.hidden; }

  // `ranks` takes every so-manyth sequence, which leaves each thread long ones and short ones.
  void multiply_step(int64_t t, Part ranks, Part columns) const {
    if (!has_product(t)) return;
    const auto mine = [&](const Matrix& rows) {
      return rows.slice(ranks.index, steps.size(t), ranks.count);
    };
    const Matrix right = matrix_of(weights().hidden).transposed();
    multiply({mine(hidden), right, mine(recurrent), bias(1), panels, t % 2 == 0}, columns);
  }

  void finish_step(int64_t t, int64_t first_row, Part ranks) const {
    for (int64_t rank = ranks.index; rank < steps.size(t); rank += ranks.count) {
      const int64_t row = steps.starts[t] + rank;
      const Place place = steps.places[direction][row];
      const int64_t source =
          call.indices ? call.indices.at<int64_t>(place.t, place.b) : row - first_row;
      step_forward(call.layer.cell, units,
                   {projected.row(source), has_product(t) ? recurrent.row(rank) : biases.row(1),
                    hidden.row(rank), cell.row(rank),
                    &call.output.at<float>(place.t, place.b, direction * hidden.columns),
                    call.saved ? &call.saved.at<float>(direction, row) : nullptr});
    }
  }

  void finish(Part part) const {
    clear_dropped(call.layer.mask, call.output, direction * hidden.columns, hidden.columns, part);
    if (part.index > 0) return;
    write_states(hidden, steps, call.hidden, direction);
    write_states(cell, steps, call.cell_state, direction);
    for (int64_t row = steps.rows(); row < call.saved.shape[1]; ++row) {
      clear(&call.saved.at<float>(direction, row), call.saved.shape[2]);
    }
  }
};

void run_block(const Team<ForwardPass>& team, const Plan& plan, const Steps& steps, Range times) {
  const int64_t first_row = steps.starts[times.first], rows = steps.starts[times.last] - first_row;
  if (!team.passes->call.indices) {
    team.each([&](const ForwardPass& pass, Part part) {
      gather(pass.call.layer.input, steps.places[pass.direction] + first_row,
             pass.inputs.slice(0, rows), part);
    });
    team.each([&](const ForwardPass& pass, Part part) {
      pass.project(pass.inputs.slice(0, rows), part);
    });
  }
  if (plan.column_parts == 1) {
    return team.each([&](const ForwardPass& pass, Part ranks) {
      for (int64_t t = times.first; t < times.last; ++t) {
        pass.multiply_step(t, ranks, {});
        pass.finish_step(t, first_row, ranks);
      }
    });
  }
  for (int64_t t = times.first; t < times.last; ++t) {
    team.each(plan.column_parts,
              [&](const ForwardPass& pass, Part columns) { pass.multiply_step(t, {}, columns); });
    team.each(lesser<int64_t>(plan.column_parts, steps.size(t)),
              [&](const ForwardPass& pass, Part ranks) { pass.finish_step(t, first_row, ranks); });
  }
}

// Packing takes as long as a few rows. On steps of one or two rows it pays only if they are many,
// and the weights so few that the arithmetic, not their arrival, sets the pace.
bool is_worth_packing(const RecurrentLayer& layer, const Steps& steps) {
  constexpr int64_t kManySteps = 8, kFewWeights = 1 << 16;
  const int64_t skipped = layer.hidden || steps.count == 0 ? 0 : 1;
  const int64_t count = steps.count - skipped, rows = steps.rows() - steps.starts[skipped];
  if (layer.weights[0].hidden.strides[1] != 1) return rows > 0;
  if (count >= kManySteps && layer.gates_size() * layer.hidden_size() <= kFewWeights) return true;
  return rows > kFewRows && rows > 1.5 * count;
}

}  // namespace

void forward(const Recurrence& call, Context& context) {
  const RecurrentLayer& layer = call.layer;
  const Steps steps = find_steps(layer, call.saved, context);
  const Plan plan = make_plan(layer, steps, 1, context);
  const Blocks blocks = find_blocks(steps, plan, context);
  const int64_t B = layer.batch_size, H = layer.hidden_size(), gates = layer.gates_size();
  const auto make = [&](int direction) {
    const Matrix right = matrix_of(layer.weights[direction].hidden).transposed();
    return ForwardPass{
        call,
        steps,
        direction,
        Width<float>(H),
        scratch_matrix(2, gates, context),
        is_worth_packing(layer, steps) ? allocate_panels(right, context) : nullptr,
        call.indices ? matrix_of(call.table)
                     : scratch_matrix(blocks.most_rows, layer.input.shape[2], context),
        scratch_matrix(call.indices ? call.table.shape[0] : blocks.most_rows, gates, context),
        scratch_matrix(B, gates, context),
        scratch_matrix(B, H, context),
        scratch_matrix(B, H, context)};
  };
  run_directions(layer.directions, plan, context, make, [&](const Team<ForwardPass>& team) {
    team.each([](const ForwardPass& pass, Part part) { pass.prepare(part); });
    if (call.indices) {
      team.each([](const ForwardPass& pass, Part part) { pass.project(pass.inputs, part); });
    }
    for (int64_t block = 0; block < blocks.count; ++block) {
      run_block(team, plan, steps, {blocks.firsts[block], blocks.firsts[block + 1]});
    }
    team.each([](const ForwardPass& pass, Part part) { pass.finish(part); });
  });
}

void linear(const Linear& call, Context&) {
  const FlushDenormals flushing;
  const Matrix input = matrix_of(call.input), right = matrix_of(call.weight).transposed();
  const Matrix bias{&call.bias.at<float>(), 1, right.columns, 0};
  multiply({input, right, matrix_of(call.output), bias});
}

}  // namespace seqlabel::SEQLABEL_ISA::recurrent
