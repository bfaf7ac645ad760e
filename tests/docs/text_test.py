"""Checks the manual's names, messages and links against the tree."""

import re
import unittest
from pathlib import Path

import public_api as api
from pages import parse
from write_reference import HeaderError, read_headers, render

# A link may lead to any file, so this reads the checkout, and Bazel never caches its result.
ROOT = Path("README.md").resolve().parent


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def files(*patterns):
    return sorted(str(path.relative_to(ROOT)) for p in patterns for path in ROOT.glob(p))


PATHS = files("README.md", "docs/**/*.md", "tests/sim/README.md")
PAGES = {path: parse(path, read(path)) for path in PATHS}
REFERENCE = PAGES["docs/reference.md"].text
HEADERS = read_headers(ROOT)
CODE = "\n".join(map(api.code_of, HEADERS.values()))
NAMES = api.names(CODE)


def quoted(text):
    """What stands in backticks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def broken_links(page):
    broken = []
    for link in page.links():
        path, _, anchor = link.partition("#")
        target = ((ROOT / page.path).parent / path).resolve() if path else ROOT / page.path
        found = target.is_relative_to(ROOT) and target.exists()
        if not found or (anchor and anchor not in parse(path, read(target)).anchors()):
            broken.append(link)
    return broken


class Reference(unittest.TestCase):
    def test_it_is_what_the_headers_give(self):
        self.assertTrue(render(HEADERS) == REFERENCE, "stale: run tools/docs/write_reference.py")

    # The next three do not use the generator's parser, so they notice what it skips.
    def test_it_has_every_public_name(self):
        listed = set(api.NAME.findall(" ".join(quoted(REFERENCE))))
        self.assertEqual(sorted(NAMES - listed), [])

    def test_it_shows_every_function_as_it_is_declared(self):
        signatures = re.findall(r"^- `(.*?\b(sl_\w+)\(.*)`<br>$", REFERENCE, re.MULTILINE)
        called = NAMES & set(re.findall(r"(\w+)\(", CODE))
        self.assertEqual({name for _, name in signatures}, set(filter(str.islower, called)))
        code = "".join(CODE.split())
        self.assertEqual([s for s, _ in signatures if "".join(s.split()) + "{" not in code], [])

    def test_it_has_each_struct_s_members_under_it(self):
        structs = re.findall(r"^typedef struct (sl_\w+) \{(.*?)\} \1;", CODE, re.M | re.S)
        public = [(name, body) for name, body in structs if name in NAMES]
        self.assertTrue(public)
        for name, body in public:
            with self.subTest(name):
                body = re.sub(r"\{.*\}|\[.*?\]", "", body, flags=re.DOTALL)
                members = set(re.findall(r"(\w+)[;,]", body)) - {"impl"}
                (entry,) = re.findall(rf"^- `struct {name}`.*\n((?:  .*\n)*)", REFERENCE, re.M)
                self.assertLessEqual(members, set(re.findall(r"\w+", " ".join(quoted(entry)))))


class Generator(unittest.TestCase):
    HEADER = """\
/* A file.
 * Constant: x, z. */
#ifndef SL_A_H
#define SL_A_H
#define SL_MOST (8 / 2) /* not sl_old */
/* A box. */
typedef struct sl_box {
  int a, *b[2]; /* a; b, and
                   more */
  /* Above. */
  SL_IMPL_ALIGNED(8) int c;
  int d;
  int e;
  struct { int f; } impl;
} sl_box;
typedef enum sl_way { SL_UP, SL_DOWN /* last */ } sl_way;
/* Not public. */
SL_DEVICE int sl_impl_g(const char *s) { return 0; }
/* Gives *y for
 * sl_box. Then more. */
SL_DEVICE const char *sl_f(int x,
                           sl_box y[SL_MOST]) { sl_impl_g("sl_no"); }
/* Hosts. Constant: z. */
SL_IMPL_HOST void sl_h(int x, int z) {}
#endif
"""

    def test_names_in_comments_strings_and_guards_are_not_public(self):
        self.assertEqual(
            api.names(api.code_of(self.HEADER)),
            {"SL_MOST", "SL_DEVICE", "SL_UP", "SL_DOWN", "sl_box", "sl_way", "sl_f", "sl_h"},
        )

    def test_each_kind_of_declaration_is_shown_with_its_comment(self):
        page = render({"net/a.h": self.HEADER})
        self.assertEqual(
            page[page.index("- `SL_MOST`") :].splitlines(),
            [
                "- `SL_MOST` is `(8 / 2)`: not `sl_old`",
                "- `struct sl_box`: A box.",
                "  - `int a, *b[2]`: a; b, and more",
                "  - `int c`: Above.",
                "  - `int d`, `int e`",
                "- `enum sl_way`",
                "  - `SL_UP`",
                "  - `SL_DOWN`: last",
                "- `const char *sl_f(int x, sl_box y[SL_MOST])`<br>",
                "  Gives \\*y for `sl_box`. *Constant: x.*",
                "- `void sl_h(int x, int z)`<br>",
                "  Hosts. *Host.* *Constant: z.*",
            ],
        )

    def test_a_function_without_a_comment_or_a_section_is_refused(self):
        with self.assertRaisesRegex(HeaderError, "net/a.h: sl_f needs a comment"):
            render({"net/a.h": "SL_DEVICE void sl_f(void) {}"})
        with self.assertRaisesRegex(HeaderError, "add 'new' to SECTIONS"):
            render({"new/a.h": self.HEADER})


class Names(unittest.TestCase):
    def test_every_name_in_a_page_exists(self):
        known = NAMES | {"sl_impl_", "sl_ptx_"}
        for page in PAGES.values():
            with self.subTest(page.path):
                self.assertEqual(sorted(set(api.NAME.findall(page.text)) - known), [])

    def test_every_header_in_a_page_exists(self):
        for page in PAGES.values():
            for header in re.findall(r"<(sluice/\w+\.h)>", page.text):
                self.assertTrue((ROOT / "include" / header).is_file(), f"{page.path}: {header}")


class Messages(unittest.TestCase):
    def test_troubleshooting_quotes_messages_that_the_sources_hold(self):
        paths = files(
            "include/sluice/**/*.h", "tests/sim/**/*.c", "tools/*.sh", "tools/toolchain/*.sh"
        )
        paths = [path for path in paths if not path.startswith("tests/sim/tests/")]
        sources = re.sub(r'"\s+"', "", "\n".join(map(read, paths)))  # joins adjacent literals
        tables = re.findall(
            r"^\| Message .*?(?:\n\n|\Z)", read("docs/troubleshooting.md"), re.M | re.S
        )
        rows = [row for table in tables for row in table.strip().splitlines()[2:]]
        self.assertTrue(rows)
        for row in rows:
            for part in "...".join(quoted(row.split(" | ")[0])).split("..."):
                self.assertTrue(part.strip() in sources, f"no source says '{part}'")


class Readme(unittest.TestCase):
    def test_its_kernel_is_the_one_that_the_smallest_sample_runs(self):
        kernel = PAGES["README.md"].blocks[0].text
        self.assertIn(kernel[kernel.index("__global__") :], read("samples/masked_all_reduce.cu"))


class Figures(unittest.TestCase):
    def test_the_headline_counts_are_those_of_the_generated_tables(self):
        row = r"(`\w+` \| \d+ \| \d+) \|%s (\d+) \|$"
        headlines = re.findall(row % "", read("docs/performance.md"), re.MULTILINE)
        counted = re.findall(row % r" \d+ \|", read("bench/RESULTS.md"), re.MULTILINE)
        self.assertEqual(len(headlines), 6)
        self.assertEqual([headline for headline in headlines if headline not in counted], [])


class Links(unittest.TestCase):
    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page in PAGES.values():
            with self.subTest(page.path):
                self.assertEqual(broken_links(page), [])

    def test_a_missing_file_or_heading_is_found(self):
        bad = ["gone.md", "reference.md#gone", "#gone", "../.."]
        good = ["../LICENSE", "tutorial.md#1-a-plain-kernel", "#basic-types", "https://example.org"]
        text = " ".join(f"[`x`]({link})" for link in bad + good)
        self.assertEqual(broken_links(parse("docs/reference.md", text)), bad)

    def test_the_readme_leads_to_every_page(self):
        linked = {link.partition("#")[0] for link in PAGES["README.md"].links()}
        self.assertEqual(set(files("docs/**/*.md")) - linked, set())
