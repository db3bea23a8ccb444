// Instructions by which the executing lanes of a warp see each other's values.
#include <functional>

#include "table.h"

namespace sass {
namespace {

enum Shuffle { indexed, up, down, butterfly };

// SHFL is in range, d, value, lane or distance, bounds: as PTX defines shfl.sync. The bounds'
// second byte marks the bits that number a lane's segment, and their first is the furthest lane in
// it.
template <Shuffle Mode>
void shuffle(Step& step) {
  const auto source_of = [](int lane, int given, int bounds) {
    const int by = given & 31, segment = bounds >> 8 & 31, first = lane & segment;
    const int furthest = first | (bounds & 31 & ~segment);
    const int source = Mode == indexed ? first | (by & ~segment)
                       : Mode == up    ? lane - by
                       : Mode == down  ? lane + by
                                       : lane ^ by;
    return (Mode == up ? source >= furthest : source <= furthest) ? source : -1;
  };
  const Lanes<int> sources = each(source_of, kLaneIndex, step.read(3), step.read(4));
  const Lanes<Word>& values = step.word(2, 0);
  const auto fetch = [&](int source, int lane) { return values[source < 0 ? lane : source]; };
  step.write(1, each(fetch, sources, kLaneIndex));
  step.write_predicate(0, where([](int source) { return source >= 0; }, sources));
}

// VOTE verdict, p
template <int Verdict = 0>
void vote(Step& step) {
  const Mask in_favour = step.lanes & step.predicate(Verdict + 1);
  const bool passes = step.has("ALL") ? in_favour == step.lanes : in_favour != 0;
  step.write_predicate(Verdict, passes ? kAllLanes : 0);
}

// VOTE d, verdict, p
void ballot(Step& step) {
  step.write(0, broadcast(step.lanes & step.predicate(2)));
  vote<1>(step);
}

void match(Step& step) {
  const Lanes<Word> values = step.read(1);
  const auto peers = [&](Word own) {
    return step.lanes & where([own](Word other) { return other == own; }, values);
  };
  step.write(0, each(peers, values));
}

template <class T, class Operation>
void reduce(Step& step) {
  const Lanes<T> values = step.read<T>(1);
  T result = values[first_lane(step.lanes)];
  const Mask others = step.lanes & (step.lanes - 1);
  for_lanes(others, [&](int lane) { result = Operation()(result, values[lane]); });
  step.write(0, broadcast(result));
}

const std::string kShuffle = "pred reg reg bits bits";

}  // namespace

const Table kCollectives = {
    {"SHFL.IDX", "", kShuffle, Unit::shuffle, shuffle<indexed>},
    {"SHFL.UP", "", kShuffle, Unit::shuffle, shuffle<up>},
    {"SHFL.DOWN", "", kShuffle, Unit::shuffle, shuffle<down>},
    {"SHFL.BFLY", "", kShuffle, Unit::shuffle, shuffle<butterfly>},
    {"VOTE", "ANY ALL", "pred pred", Unit::none, vote},
    {"VOTE", "ANY ALL", "reg pred pred", Unit::none, ballot},
    {"VOTEU", "ANY ALL", "pred pred", Unit::none, vote},
    {"VOTEU", "ANY ALL", "reg pred pred", Unit::none, ballot},
    {"MATCH.ANY", "", "reg reg", Unit::shuffle, match},
    {"REDUX", "", "reg reg", Unit::shuffle, reduce<Word, std::bit_and<>>},
    {"REDUX.OR", "", "reg reg", Unit::shuffle, reduce<Word, std::bit_or<>>},
    {"REDUX.XOR", "", "reg reg", Unit::shuffle, reduce<Word, std::bit_xor<>>},
    {"REDUX.SUM", "S32", "reg reg", Unit::shuffle, reduce<Word, std::plus<>>},
    {"REDUX.MIN", "", "reg reg", Unit::shuffle, reduce<Word, Least>},
    {"REDUX.MAX", "", "reg reg", Unit::shuffle, reduce<Word, Greatest>},
    {"REDUX.MIN.S32", "", "reg reg", Unit::shuffle, reduce<int32_t, Least>},
    {"REDUX.MAX.S32", "", "reg reg", Unit::shuffle, reduce<int32_t, Greatest>},
};

}  // namespace sass
