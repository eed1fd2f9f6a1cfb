"""C identifiers for users' names, which are arbitrary text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MAX_LENGTH = 60

REAL_FUNCTIONS = frozenset(
    """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2
    expm1 fabs fdim floor fma fmax fmin fmod hypot lgamma log log10 log1p log2 logb nearbyint
    nextafter pow remainder rint round sin sinh sqrt tan tanh tgamma trunc""".split()
)
"""The functions of libm that take and give doubles, or floats with the suffix f."""

_OTHER_MATH = """frexp ilogb ldexp llrint llround lrint lround modf nan nexttoward remquo scalbln
    scalbn sincos""".split()
_MATH = {name + suffix for name in (*REAL_FUNCTIONS, *_OTHER_MATH) for suffix in ("", "f", "l")}

# The keywords of C++ are here because an exported header uses the same names.
_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    continue decltype default defined delete do double dynamic_cast else enum explicit export extern
    false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void
    volatile while xor xor_eq""".split()
_MACROS = """EOF INFINITY NAN NULL assert complex errno fpclassify i386 imaginary isfinite isinf
    isnan isnormal linux math_errhandling noreturn offsetof signbit stderr stdin stdout
    unix""".split()
_RESERVED = frozenset({*_KEYWORDS, *_MACROS, *_MATH})
_RESERVED_PREFIX = re.compile(r"\d|tx_|TX_|omp_|GOMP_")
_RESERVED_FORM = re.compile(
    r"[A-Z0-9_]+_(MIN|MAX|WIDTH)|U?INT\w+_C|(u?int|size|ptrdiff|wchar|max_align|nullptr)\w*_t"
)
_LIKE_A_MACRO = re.compile(r"I|[A-Z][A-Z0-9]*[A-Z_][A-Z0-9_]*")

# A variable may hide one of these, but a kernel of that name would replace it in the program.
_LIBRARY_SYMBOL = re.compile(
    r"""main|abort|l{0,2}abs|l{0,2}div|imax(abs|div)|(quick_|at)?exit|(aligned_|[mc]|re)alloc
    |alloca|free|posix_memalign|b(cmp|copy|search|zero)|qsort|s?rand(om)?|ato(f|i|ll?)|getenv|system
    |mem(chr|cmp|p?cpy|move|set)|st[rp]n?(cat|r?chr|cmp|cpy|dup|len|str|c?spn|pbrk|tok|[fp]time)
    |v?(f|s|sn)?(print|scan)f|f?(put|get)(c|s|char)|f?(open|close|read|write)|fflush|remove|rename
    |(is|to)w?(alnum|alpha|ascii|blank|cntrl|x?digit|graph|lower|print|punct|space|upper)
    |c(abs|arg|exp|imag|log|onj|pow|proj|real|sqrt|a?(sin|cos|tan)h?)[fl]?|[jy][01n][fl]?|gamma[fl]?
    |r?index|ffs|finite|drem|scalb|significand|time|clock|signal|raise|fork|select|poll|sleep|stat
    |send|recv|bind|link|pipe|wait|kill|sync|dup|access|connect|m(un)?map|syscall|std""",
    re.VERBOSE,
)

# The headers of C, POSIX, glibc, macOS, gcc and clang that are included without a folder.
_SYSTEM_HEADER = re.compile(
    r"""assert|complex|w?ctype|errno|fenv|float|inttypes|iso646|(sys)?limits|x?locale|(tg|quad)?math
    |setjmp|signal|std(align|arg|atomic|bit|bool|ckdint|countof|def|defer|fix|int|io|io_ext|lib)
    |stdnoreturn|strings?|threads|u?time|[uw]char|aio|cpio|devctl|dirent|dlfcn|endian|fcntl|fmtmsg
    |fnmatch|ftw|glob|grp|iconv|langinfo|libgen|libintl|monetary|mqueue|ndbm|netdb|nl_types|poll
    |pthread|pwd|regexp?|sched|search|semaphore|spawn|stropts|syslog|tar|termios?|ucontext|ulimit
    |unistd|utmpx?|wordexp|aliases|alloca|ar|arg[pz]|byteswap|crypt|elf|envz|err|error|execinfo
    |features|fpu_control|fstab|fts|gconv|getopt|g?shadow|ieee754|ifaddrs|lastlog|link|(mm_)?malloc
    |mcheck|memory|mntent|nss|obstack|paths|printf|proc_service|pty|re_comp|resolv|sgtty|stab
    |syscall|sysexits|thread_db|ttyent|values|varargs|wait|availability(internal|macros|versions)?
    |block|copyfile|gethostuuid|libc|libproc|runetype|targetconditionals|util|acc_prof|backtrace|cet
    |cpuid|cxxabi|gcov|mm3dnow|ompt?|ompx|openacc|ptrauth|(lib)?unwind|vadefs|\w*intrin
    |arm_(acle|bf16|fp16|neon|neon_sve_bridge|sme|sve|vector_types)""",
    re.VERBOSE | re.IGNORECASE,  # as the file systems of macOS and Windows do
)


def is_system_header(stem: str) -> bool:
    """Whether an exported `stem`.h, on the include path, would hide a header of the system."""
    return bool(_SYSTEM_HEADER.fullmatch(stem))


class Names:
    """Hands out identifiers that differ from all the others in scope."""

    def __init__(self, externs: Iterable[str], user_source: str) -> None:
        self._taken = dict.fromkeys([*externs, *re.findall(r"#\s*define\s+(\w+)", user_source)])
        self._user_words = frozenset(re.findall(r"\w+", user_source))
        self._has_unknown_macros = "include" in self._user_words
        self._copies: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = stem = self._legal(wanted)
        while name in self._taken:
            self._copies[stem] = self._copies.get(stem, 1) + 1
            name = f"{stem.rstrip('_')}_{self._copies[stem]}"
        self._taken[name] = None
        return name

    def symbol(self, wanted: str, suffixes: Iterable[str]) -> str:
        """A name that is free for a header, and at file scope, also with each of `suffixes`."""
        name, endings = self._legal(wanted), ["", *suffixes]
        if is_system_header(name):
            name = f"kernel_{name}"
        while _LIBRARY_SYMBOL.fullmatch(name) or any(
            name + end in self._taken or name + end in self._user_words for end in endings
        ):
            name = f"kernel_{name}"
        self._taken.update(dict.fromkeys(name + end for end in endings))
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Names handed out inside are free again afterwards."""
        count, copies = len(self._taken), dict(self._copies)
        yield
        while len(self._taken) > count:
            self._taken.popitem()
        self._copies = copies

    def _legal(self, wanted: str) -> str:
        letters = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
        name = "_".join(re.findall(r"[A-Za-z0-9]+", letters[:_MAX_LENGTH])) or "v"
        if _RESERVED_PREFIX.match(f"{name}_"):
            name = f"v_{name}"
        is_macro = self._has_unknown_macros and _LIKE_A_MACRO.fullmatch(name)
        return (
            f"{name}_" if is_macro or name in _RESERVED or _RESERVED_FORM.fullmatch(name) else name
        )
