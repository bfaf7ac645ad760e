"""Holds the manual's names, messages and links to the tree."""

import re
import unittest
from pathlib import Path

import api
from pages import parse

# A link may lead to any file, so this reads the checkout, and Bazel never caches its result.
ROOT = Path("README.md").resolve().parent


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def files(*patterns):
    return sorted(str(path.relative_to(ROOT)) for p in patterns for path in ROOT.glob(p))


PAGES = {path: parse(path, read(path)) for path in files("README.md", "docs/*.md")}
REFERENCE = PAGES["docs/reference.md"].prose
CODE = "\n".join(api.code_of(read(path)) for path in files("include/sluice/**/*.h"))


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


class Names(unittest.TestCase):
    def test_the_reference_has_every_public_name(self):
        listed = set(api.NAME.findall(" ".join(quoted(REFERENCE))))
        self.assertEqual(sorted(api.names(CODE) - listed), [])

    def test_the_reference_shows_every_function_as_it_is_declared(self):
        signatures = api.signatures(CODE)
        called = {name for name in api.names(CODE) if re.search(rf"\b{name}\(", CODE)}
        self.assertEqual(set(signatures), {name for name in called if name.islower()})
        self.assertEqual(sorted(set(signatures.values()) - set(quoted(REFERENCE))), [])

    def test_the_reference_has_each_struct_s_members_in_one_section_with_it(self):
        sections = re.split(r"^#+ ", REFERENCE, flags=re.MULTILINE)
        words = [set(re.findall(r"\w+", " ".join(quoted(section)))) for section in sections]
        for struct, members in api.members(CODE).items():
            with self.subTest(struct):
                missing = [members - section for section in words if struct in section]
                self.assertEqual(min(missing, key=len, default=members), set())

    def test_every_name_in_a_page_exists(self):
        known = api.names(CODE) | {"sl_impl_", "sl_ptx_"}
        for page in PAGES.values():
            with self.subTest(page.path):
                self.assertEqual(sorted(set(api.NAME.findall(page.text)) - known), [])

    def test_every_header_in_a_page_exists(self):
        for page in PAGES.values():
            for header in re.findall(r"<(sluice/\w+\.h)>", page.text):
                self.assertTrue((ROOT / "include" / header).is_file(), f"{page.path}: {header}")

    def test_headers_are_read_for_what_is_public(self):
        code = api.code_of(
            "#ifndef SL_A_H\n#define SL_A_H\n#define SL_MOST 1 /* not sl_old */\n"
            "typedef struct sl_box {\n  int a, *b[2];\n  struct { int c; } impl;\n} sl_box;\n"
            'SL_DEVICE const char *sl_f(int x,\n  sl_box y[SL_MOST]) { sl_impl_g("sl_no"); }\n'
        )
        self.assertEqual(api.names(code), {"SL_MOST", "SL_DEVICE", "sl_box", "sl_f"})
        self.assertEqual(api.signatures(code), {"sl_f": "const char *sl_f(x, y)"})
        self.assertEqual(api.members(code), {"sl_box": {"a", "b"}})


class Messages(unittest.TestCase):
    def test_troubleshooting_quotes_messages_that_the_sources_hold(self):
        paths = files(
            "include/sluice/**/*.h", "tests/sim/**/*.c", "tools/*.sh", "tools/toolchain/*.sh"
        )
        sources = re.sub(r'"\s+"', "", "\n".join(map(read, paths)))  # joins adjacent literals
        tables = re.findall(
            r"^\| Message .*?(?:\n\n|\Z)", read("docs/troubleshooting.md"), re.M | re.S
        )
        rows = [row for table in tables for row in table.strip().splitlines()[2:]]
        self.assertTrue(rows)
        for row in rows:
            for part in quoted(row)[0].split("..."):
                self.assertTrue(part.strip() in sources, f"no source says '{part}'")


class Readme(unittest.TestCase):
    def test_its_kernel_is_the_one_that_the_smallest_sample_runs(self):
        kernel = PAGES["README.md"].blocks[0].text
        self.assertIn(kernel[kernel.index("__global__") :], read("samples/masked_all_reduce.cu"))


class Links(unittest.TestCase):
    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page in PAGES.values():
            with self.subTest(page.path):
                self.assertEqual(broken_links(page), [])

    def test_a_missing_file_or_heading_is_found(self):
        bad = ["gone.md", "reference.md#gone", "#gone", "../.."]
        good = ["../LICENSE", "tutorial.md#1-a-plain-kernel", "#headers", "https://example.org"]
        text = " ".join(f"[`x`]({link})" for link in bad + good)
        self.assertEqual(broken_links(parse("docs/reference.md", text)), bad)

    def test_the_readme_leads_to_every_page(self):
        linked = {link.partition("#")[0] for link in PAGES["README.md"].links()}
        self.assertEqual(set(PAGES) - linked, {"README.md"})
