/* Runs AMX instructions on a processor that lacks them, from a handler of SIGILL.
 *
 * Whatever would fault on the real unit aborts the process. Sums follow the order, the rounding and the flushing of
 * denormals that Intel's manual gives.
 */
#define _GNU_SOURCE
#include <immintrin.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { TILES = 8, LINES = 16, LINE_BYTES = 64 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

typedef struct {
    uint8_t palette, first_line, reserved[14];
    uint16_t line_bytes[16];
    uint8_t lines[16];
} Configuration;

typedef struct {
    int opcode, prefix, reg, rm, vvvv, length;
    int in_memory, has_sib;
    uint8_t *base;  /* with the displacement */
    int64_t index;  /* scaled */
} Instruction;

static __thread Configuration configuration;
static __thread uint8_t tiles[TILES][LINES][LINE_BYTES];
static struct sigaction displaced;

/* For the tests to read. */
long products, configured_threads, unaligned_lines;

static void require(int condition, const char *rule) {
    if (!condition) {
        fprintf(stderr, "AMX fault: %s\n", rule);
        abort();
    }
}

static void count(long *counter, long change) { __atomic_add_fetch(counter, change, __ATOMIC_RELAXED); }

/* Say whether the code is a three-byte VEX instruction of map 0F38 with one of AMX's opcodes. */
static int decode(const uint8_t *code, const greg_t *saved, Instruction *it) {
    static const int general[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                    REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    if (code[0] != 0xC4 || (code[1] & 31) != 2 || (code[3] != 0x49 && code[3] != 0x4B && code[3] != 0x5C)) return 0;
    require(!(code[2] & 0x84), "VEX.W and VEX.L must be 0");
    int r = code[1] & 0x80 ? 0 : 8, x = code[1] & 0x40 ? 0 : 8, b = code[1] & 0x20 ? 0 : 8;
    int mod = code[4] >> 6, base = code[4] & 7;
    *it = (Instruction){.opcode = code[3], .prefix = code[2] & 3, .reg = r | (code[4] >> 3 & 7), .rm = b | base,
                        .vvvv = ~code[2] >> 3 & 15, .length = 5, .in_memory = mod != 3};
    if (!it->in_memory) return 1;
    if ((it->has_sib = base == 4)) {
        int sib = code[it->length++], index = x | (sib >> 3 & 7);
        it->index = index == 4 ? 0 : saved[general[index]] * (1 << (sib >> 6));
        base = sib & 7;
    }
    int baseless = mod == 0 && base == 5;
    int32_t displacement = 0;
    if (mod == 1) displacement = (int8_t)code[it->length++];
    if (mod == 2 || baseless) memcpy(&displacement, code + it->length, 4), it->length += 4;
    greg_t origin = !baseless ? saved[general[b | base]] : it->has_sib ? 0 : (greg_t)code + it->length;
    it->base = (uint8_t *)(origin + displacement);
    return 1;
}

static void configure(Configuration wanted) {
    require(wanted.palette <= 1, "no such palette");
    if (!wanted.palette) wanted = (Configuration){0};
    for (int i = 0; i < 14; i++) require(!wanted.reserved[i], "reserved bytes must be 0");
    for (int i = 0; i < 16; i++) {
        require(i < TILES || !(wanted.lines[i] | wanted.line_bytes[i]), "reserved bytes must be 0");
        require(wanted.lines[i] <= LINES && wanted.line_bytes[i] <= LINE_BYTES, "a tile is too large");
        require(!wanted.lines[i] == !wanted.line_bytes[i], "a tile is half empty");
    }
    count(&configured_threads, wanted.palette - configuration.palette);
    configuration = wanted;
    memset(tiles, 0, sizeof tiles);
}

static void require_usable(int tile) {
    require(configuration.palette, "this thread has no configuration");
    require(tile < TILES && configuration.lines[tile], "no such tile");
}

/* How many 32-bit elements a line of a tile holds. */
static int elements(int tile) {
    require_usable(tile);
    require(configuration.line_bytes[tile] % 4 == 0, "a line must hold whole elements");
    return configuration.line_bytes[tile] / 4;
}

static void transfer(const Instruction *it, int stores) {
    int bytes = 4 * elements(it->reg), first = configuration.first_line, lines = configuration.lines[it->reg];
    require(first < lines, "the first line is past the last");
    if (!stores) memset(tiles[it->reg][first], 0, (LINES - first) * LINE_BYTES);
    for (int i = first; i < lines; i++) {
        uint8_t *memory = it->base + i * it->index, *line = tiles[it->reg][i];
        if ((uintptr_t)memory % LINE_BYTES) count(&unaligned_lines, 1);
        memcpy(stores ? memory : line, stores ? line : memory, bytes);
    }
}

static __m512 even_halves(__m512i pairs) { return _mm512_castsi512_ps(_mm512_slli_epi32(pairs, 16)); }
static __m512 odd_halves(__m512i pairs) { return _mm512_castsi512_ps(pairs & _mm512_set1_epi32(0xFFFF0000)); }

static void multiply(int sums, int left, int right) {
    require(sums != left && sums != right && left != right, "the same tile twice");
    int columns = elements(sums), pairs = elements(left), lines = configuration.lines[sums];
    require(columns == elements(right) && pairs == configuration.lines[right] && lines == configuration.lines[left],
            "the shapes do not match");
    for (int i = 0; i < lines; i++) {
        __m512 even = _mm512_setzero_ps(), odd = even;
        for (int k = 0; k < pairs; k++) {
            __m512i a = _mm512_broadcastd_epi32(_mm_loadu_si32(tiles[left][i] + 4 * k));
            __m512i b = _mm512_loadu_si512(tiles[right][k]);
            even = _mm512_fmadd_ps(even_halves(a), even_halves(b), even);
            odd = _mm512_fmadd_ps(odd_halves(a), odd_halves(b), odd);
        }
        __m512 total = _mm512_maskz_add_ps((1 << columns) - 1, _mm512_loadu_ps(tiles[sums][i]), even + odd);
        _mm512_storeu_ps(tiles[sums][i], total);
    }
    count(&products, 1);
}

static void execute(const Instruction *it) {
    int manages = it->opcode == 0x49 && !it->vvvv;
    if (manages && it->in_memory && !it->reg && it->prefix == NO_PREFIX) { /* ldtilecfg */
        Configuration wanted;
        memcpy(&wanted, it->base + it->index, sizeof wanted);
        configure(wanted);
        return;
    }
    if (manages && it->in_memory && !it->reg && it->prefix == PREFIX_66) { /* sttilecfg */
        memcpy(it->base + it->index, &configuration, sizeof configuration);
        return;
    }
    if (manages && !it->in_memory && !it->reg && !it->rm && it->prefix == NO_PREFIX) { /* tilerelease */
        configure((Configuration){0});
    } else if (manages && !it->in_memory && !it->rm && it->prefix == PREFIX_F2) { /* tilezero */
        require_usable(it->reg);
        memset(tiles[it->reg], 0, sizeof tiles[0]);
    } else if (it->opcode == 0x4B && !it->vvvv && it->has_sib && it->prefix != NO_PREFIX) {
        transfer(it, it->prefix == PREFIX_F3); /* tilestored, or else tileloadd or tileloaddt1 */
    } else {
        require(it->opcode == 0x5C && !it->in_memory && it->prefix == PREFIX_F3, "no such instruction");
        multiply(it->reg, it->rm, it->vvvv); /* tdpbf16ps */
    }
    configuration.first_line = 0;
}

static void on_illegal_instruction(int number, siginfo_t *info, void *context) {
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs, start = saved[REG_RIP];
    _mm_setcsr(0x9FC0); /* To nearest, with denormals flushed. Returning restores the thread's own setting. */
    for (Instruction it; decode((const uint8_t *)saved[REG_RIP], saved, &it); saved[REG_RIP] += it.length) execute(&it);
    if (saved[REG_RIP] == start) sigaction(SIGILL, &displaced, NULL); /* It is another's fault, and will recur. */
}

void install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO}, &displaced);
}

void uninstall(void) { sigaction(SIGILL, &displaced, NULL); }
