#include "samples/cli/moe/options.h"

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/process.h"

#define MAX_STEPS 1000000

const char moe_usage[] =
    "usage: moe [FLAG]...\n"
    "Sends each token to its experts' ranks, where expert e multiplies it by e + 1, and adds up\n"
    "the weighted results. Every result is checked against a reference on the host.\n"
    "\n"
    "  --in DIR       holds tokens.npy [ranks, T, H], ids.npy and weights.npy [ranks, T, K];\n"
    "                 without it the sample makes its own tokens and gates them on the device\n"
    "  --out Y.npy    every rank's output, in the shape and element type of the tokens\n"
    "  --experts E    on all ranks together (default 256; with --in, the largest id + 1)\n"
    "  --dtype T      f32, f16 or bf16: convert to it on the way in, and back on the way out\n"
    "                 (default: the file's type, or bf16)\n"
    "  --fp8          send tokens as e4m3 with a scale for each 128 values\n"
    "  --layout L     rank-major (default) or expert-major: how received rows lie\n"
    "  --combine C    per-choice (default) or per-rank: what comes back for a token\n"
    "  --nodes N      the ranks are on N nodes of equal size, which must be the machine's\n"
    "  --json         print the report as one JSON object\n"
    "\n"
    "Without --in:\n"
    "  --ranks N      1 to 128 (default 8)\n"
    "  --tokens T     on each rank (default 4)\n"
    "  --hidden H     values in a token (default 2048)\n"
    "  --top-k K      experts for each token, 1 to 32 (default 8, or all if there are fewer)\n"
    "  --steps S      replays of the graph; all but the last have fewer tokens (default 3)\n"
    "  --help         print this\n"
    "\n"
    "Exit status: 0 done, 1 failed, 2 bad flags or input.\n";

bool moe_options_parse(int argc, char **argv, moe_options *options) {
  flag in = {"--in", true, NULL}, out = {"--out", true, NULL}, dtype = {"--dtype", true, NULL};
  flag experts = {"--experts", true, NULL}, fp8 = {"--fp8", false, NULL};
  flag json = {"--json", false, NULL}, help = {"--help", false, NULL};
  flag ranks = {"--ranks", true, NULL}, tokens = {"--tokens", true, NULL};
  flag hidden = {"--hidden", true, NULL}, top_k = {"--top-k", true, NULL};
  flag steps = {"--steps", true, NULL}, layout = {"--layout", true, NULL};
  flag combine = {"--combine", true, NULL}, nodes = {"--nodes", true, NULL};
  flag *const known[] = {&in,     &out,    &dtype, &experts, &fp8,    &json,    &help,  &ranks,
                         &tokens, &hidden, &top_k, &steps,   &layout, &combine, &nodes, NULL};

  *options = (moe_options){.experts = 256,
                           .nodes = 1,
                           .ranks = process_ranks(8),
                           .tokens = 4,
                           .hidden = 2048,
                           .top_k = 8,
                           .steps = 3};
  if (!flags_parse(argc, argv, known)) return false;
  options->help = help.text != NULL;
  if (options->help) return true;

  const flag *const of_own_data[] = {&ranks, &tokens, &hidden, &top_k, &steps, NULL};
  for (const flag *const *f = of_own_data; *f != NULL && in.text != NULL; f++) {
    if ((*f)->text == NULL) continue;
    return log_error("%s is for the sample's own data: leave it out with --in", (*f)->name);
  }

  options->in = in.text;
  options->out = out.text;
  options->json = json.text != NULL;
  options->fp8 = fp8.text != NULL;
  options->has_type = dtype.text != NULL;
  options->has_experts = experts.text != NULL;
  int type = SL_BF16, order = 0, returns = 0; /* the choices are in the order of the enums */
  bool ok = flag_choice(&dtype, "f32|f16|bf16", &type) &&
            flag_choice(&layout, "rank-major|expert-major", &order) &&
            flag_choice(&combine, "per-choice|per-rank", &returns) &&
            flag_integer(&experts, 1, SL_MOE_MAX_EXPERTS, &options->experts) &&
            flag_integer(&nodes, 1, SL_MAX_NODES, &options->nodes) &&
            flag_integer(&ranks, 1, SL_MAX_RANKS, &options->ranks) &&
            flag_integer(&tokens, 0, SL_MOE_MAX_TOKENS, &options->tokens) &&
            flag_integer(&hidden, 1, SL_MOE_MAX_HIDDEN, &options->hidden) &&
            flag_integer(&top_k, 1, SL_MOE_MAX_TOP_K, &options->top_k) &&
            flag_integer(&steps, 1, MAX_STEPS, &options->steps);
  options->type = (sl_type)type;
  options->layout = (sl_moe_layout)order;
  options->returns = (sl_moe_returns)returns;
  if (!ok || options->top_k <= options->experts) return ok;
  options->top_k = options->experts;
  return top_k.text == NULL ||
         log_error("--top-k is %s, but the gate has only %zu experts to choose from", top_k.text,
                   options->experts);
}
