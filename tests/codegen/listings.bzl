"""Compiles kernels to the text files that listing.py reads."""

_COMPILE = """
$(execpath @cuda//:nvcc) -std=c++17 --Werror=all-warnings -lineinfo -Iinclude -arch={arch} \
    -ptx $(execpath {src}) -o $$out.ptx
$(execpath @cuda//:nvcc) -lineinfo -arch={arch} -cubin $$out.ptx -o $$out.cubin
"""

# The PTX is that of the newest virtual architecture in the object.
_EXTRACT = """
cuobjdump=$$PWD/$(execpath @disassembler//:cuobjdump) object=$$PWD/$(execpath {src})
scratch=$$(mktemp -d)
(cd $$scratch && $$cuobjdump --extract-elf all $$object && $$cuobjdump --extract-ptx all $$object) >/dev/null
cp $$scratch/*.{arch}.cubin $$out.cubin
cp $$(ls $$scratch/*.ptx | sort -V | tail -n 1) $$out.ptx
rm -r $$scratch
"""

_DISASSEMBLE = """
$(execpath @disassembler//:nvdisasm) --print-code --print-line-info-inline $$out.cubin > $$out.sass
$(execpath @disassembler//:cuobjdump) --dump-resource-usage $$out.cubin > $$out.usage
"""

def listings(name, srcs = [], architectures = ["sm_80", "sm_90", "sm_100"], objects = {}, tags = []):
    """A filegroup of SOURCE.ARCH.ptx, .sass and .usage for each source and architecture.

    Args:
      name: of the filegroup.
      srcs: .cu files that include only Sluice's device headers.
      architectures: such as "sm_90".
      objects: for further SOURCE names, an object file that nvcc has made for each architecture.
      tags: of every target.
    """
    files = []
    sources = [(src.removesuffix(".cu"), src, _COMPILE) for src in srcs]
    sources += [(source, src, _EXTRACT) for source, src in objects.items()]
    for source, src, make_cubin in sources:
        command = "out=$(RULEDIR)/{stem}" + make_cubin + _DISASSEMBLE
        for arch in architectures:
            stem = "%s.%s" % (source, arch)
            outs = [stem + suffix for suffix in [".ptx", ".cubin", ".sass", ".usage"]]
            native.genrule(
                name = stem,
                srcs = [src, "//:headers"],
                outs = outs,
                cmd = command.format(src = src, arch = arch, stem = stem),
                tools = ["@cuda//:nvcc", "@disassembler//:cuobjdump", "@disassembler//:nvdisasm"],
                tags = tags,
            )
            files += outs
    native.filegroup(name = name, srcs = files, tags = tags)
