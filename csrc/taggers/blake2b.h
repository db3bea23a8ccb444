// BLAKE2b (RFC 7693) with a digest of eight bytes, by which users' features are known.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

namespace seqlabel::blake2b {

constexpr uint64_t kInitial[8] = {0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B,
                                  0xA54FF53A5F1D36F1, 0x510E527FADE682D1, 0x9B05688C2B3E6C1F,
                                  0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179};

// The order in which a round reads the block's words: a hexadecimal digit each, from the left.
constexpr uint64_t kOrders[10] = {0x0123456789ABCDEF, 0xEA489FD61C02B753, 0xB8C052FDAE367194,
                                  0x7931DCBE265A40F8, 0x905724AFE1BC683D, 0x2C6A0B834D75FE19,
                                  0xC51FED4A0763928B, 0xDB7EC13950F4862A, 0x6FE9B308C2D714A5,
                                  0xA2847615FB9E3CD0};

constexpr size_t kBlockBytes = 128, kMixesPerRound = 8, kRounds = 12;

// A round mixes the four columns of the 4 x 4 state, and then its four diagonals.
template <size_t Mix>
inline __attribute__((always_inline)) void mix(uint64_t (&v)[16], const uint64_t (&block)[16]) {
  constexpr size_t i = Mix % kMixesPerRound, slant = i / 4;
  constexpr uint64_t order = kOrders[Mix / kMixesPerRound % 10] >> (56 - 8 * i);
  uint64_t &a = v[i % 4], &b = v[4 + (i + slant) % 4], &c = v[8 + (i + 2 * slant) % 4],
           &d = v[12 + (i + 3 * slant) % 4];
  const auto rotated = [](uint64_t x, int bits) { return x >> bits | x << (64 - bits); };
  a += b + block[order >> 4 & 15], d = rotated(d ^ a, 32), c += d, b = rotated(b ^ c, 24);
  a += b + block[order & 15], d = rotated(d ^ a, 16), c += d, b = rotated(b ^ c, 63);
}

template <size_t... Mix>
inline __attribute__((always_inline)) void mix_all(uint64_t (&v)[16], const uint64_t (&block)[16],
                                                   std::index_sequence<Mix...>) {
  (mix<Mix>(v, block), ...);
}

// The digest, read as little-endian.
inline uint64_t digest(std::string_view bytes) {
  uint64_t state[8];
  std::copy_n(kInitial, 8, state);
  state[0] ^= 0x01010008;  // one leaf, no key, eight bytes
  size_t done = 0;
  do {
    uint64_t block[16] = {}, v[16];
    for (size_t i = 0; i < kBlockBytes && done < bytes.size(); ++i) {
      block[i / 8] |= uint64_t{static_cast<uint8_t>(bytes[done++])} << (i % 8 * 8);
    }
    std::copy_n(state, 8, v), std::copy_n(kInitial, 8, v + 8);
    v[12] ^= done;
    if (done == bytes.size()) v[14] = ~v[14];
    mix_all(v, block, std::make_index_sequence<kRounds * kMixesPerRound>{});
    for (int i = 0; i < 8; ++i) state[i] ^= v[i] ^ v[i + 8];
  } while (done < bytes.size());
  return state[0];
}

}  // namespace seqlabel::blake2b
