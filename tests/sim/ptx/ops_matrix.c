/* Tensor cores for 16-bit types: ldmatrix, stmatrix and mma.sync.
 *
 * Every fragment is made of 8 x 8 tiles, in which warp lane l has row l / 4 and the two columns
 * from 2 * (l % 4). PTX leaves the precision and order of mma's sum open, and here it is rounded
 * once. */
#include "tests/sim/memory/access.h"
#include "tests/sim/ptx/floats.h"
#include "tests/sim/ptx/synchronize.h"

#define TILE 8
#define MAX_DEPTH 16

enum { PLAIN, TRANSPOSED };

typedef uint16_t Tile[TILE][TILE];

static uint16_t *element(Tile tile, int lane, int which, bool transposed) {
  int row = lane / 4, column = 2 * (lane % 4) + which;
  return transposed ? &tile[column][row] : &tile[row][column];
}

/* Warp lanes 8 * k to 8 * k + 7 give the addresses of tile k's rows. */
static void load_tiles(Thread *const *lanes, const Instruction *in) {
  for (int k = 0; k < in->width; k++) {
    Tile tile;
    for (int row = 0; row < TILE; row++) {
      Thread *giver = lanes[TILE * k + row];
      access_read(giver, in, (Space)in->space, address_of(giver, in), sizeof *tile, tile[row]);
    }
    for (int lane = 0; lane < WARP_SIZE; lane++) {
      Thread *thread = lanes[lane];
      OPERAND(k) = (uint64_t)*element(tile, lane, 1, in->variant) << 16 |
                   *element(tile, lane, 0, in->variant);
    }
  }
}

static void store_tiles(Thread *const *lanes, const Instruction *in) {
  for (int k = 0; k < in->width; k++) {
    Tile tile;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
      const Thread *thread = lanes[lane];
      *element(tile, lane, 0, in->variant) = (uint16_t)OPERAND(1 + k);
      *element(tile, lane, 1, in->variant) = (uint16_t)(OPERAND(1 + k) >> 16);
    }
    for (int row = 0; row < TILE; row++) {
      Thread *giver = lanes[TILE * k + row];
      access_write_shared(giver, in, (Space)in->space, address_of(giver, in), sizeof *tile,
                          tile[row]);
    }
  }
}

/* Reads the tile that operand k holds, into 8 rows from column `first` on. */
static void gather(Thread *const *lanes, const Instruction *in, int k, double (*rows)[MAX_DEPTH],
                   int first) {
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    const Thread *thread = lanes[lane];
    double *pair = &rows[lane / 4][first + 2 * (lane % 4)];
    pair[0] = float_value(OPERAND(k), in->source_type, false);
    pair[1] = float_value(OPERAND(k) >> 16, in->source_type, false);
  }
}

/* D = A B + C, for A of 16 rows and `width` tiles' depth. The operands are D, A, B and C. */
static void multiply(Thread *const *lanes, const Instruction *in) {
  double a[2 * TILE][MAX_DEPTH] = {{0}}, b[TILE][MAX_DEPTH] = {{0}}; /* b is transposed */
  int first_a = in->results, first_b = first_a + 2 * in->width, first_c = first_b + in->width;
  for (int k = 0; k < in->width; k++) {
    gather(lanes, in, first_a + 2 * k, a, TILE * k);
    gather(lanes, in, first_a + 2 * k + 1, a + TILE, TILE * k);
    gather(lanes, in, first_b + k, b, TILE * k);
  }
  int packed = in->type.bits == 16;
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    Thread *thread = lanes[lane];
    uint64_t results[4] = {0};
    for (int i = 0; i < 4; i++) {
      const double *row = a[lane / 4 + i / 2 * TILE], *column = b[2 * (lane % 4) + i % 2];
      int shift = packed * 16 * (i % 2);
      double sum = float_value(OPERAND(first_c + (i >> packed)) >> shift, in->type, false);
      for (int k = 0; k < TILE * in->width; k++) sum += row[k] * column[k];
      results[i >> packed] |= float_bits(sum, in->type, false) << shift;
    }
    for (int k = 0; k < in->results; k++) OPERAND(k) = results[k];
  }
}

static void decode_tiles(Decoder *d) {
  Instruction *in = d->in;
  bool loads = token_is(d->opcode, "ldmatrix");
  int count = take_one_of(d, "x1 x2 x4");
  if (count < 0 || !take(d, "m8n8") || !take(d, "b16")) decode_reject(d, "unsupported shape");
  in->width = (uint8_t)(1 << count);
  in->results = loads ? in->width : 0;
  in->variant = take(d, "trans");
  in->space = take(d, "shared shared::cta") ? SPACE_SHARED : SPACE_GENERIC;
  if (in->operand_count != 1 + in->width) decode_reject(d, "unsupported operands");
  decode_whole_warp(d, loads ? load_tiles : store_tiles);
}

static void decode_mma(Decoder *d) {
  Instruction *in = d->in;
  in->width = (uint8_t)(1 + take_one_of(d, "m16n8k8 m16n8k16"));
  if (in->width == 0 || !take(d, "row") || !take(d, "col")) decode_reject(d, "unsupported shape");
  in->type = take_type(d);
  in->source_type = take_type(d);
  Type b = take_type(d), c = take_type(d);
  if (!is_float(b) || b.bits != 16 || b.kind != in->source_type.kind || c.kind != KIND_FLOAT ||
      c.bits > 32 || c.bits != in->type.bits) {
    decode_reject(d, "unsupported type");
  }
  in->results = c.bits / 8;
  if (in->operand_count != 2 * in->results + 3 * in->width) {
    decode_reject(d, "unsupported operands");
  }
  decode_whole_warp(d, multiply);
}

const Opcode matrix_opcodes[] = {{"ldmatrix", decode_tiles, 0, 0},
                                 {"stmatrix", decode_tiles, 0, 0},
                                 {"mma", decode_mma, 0, 0},
                                 {0}};
