//go:build ci && linux && cgo

package cuda_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/internal/dl"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// These tests check the package and the stand-in against NVIDIA's toolkit. CUDA_PREFIX
// names a prefix with conda-forge's cuda-cudart-dev_linux-64 and cuda-driver-dev_linux-64.

func toolkitFile(t *testing.T, name string) string {
	t.Helper()
	prefix := os.Getenv("CUDA_PREFIX")
	found := efatest.Must(filepath.Glob(filepath.Join(prefix, "targets", "*", name)))(t)
	require.Len(t, found, 1, "CUDA_PREFIX is %q, and must name a CUDA toolkit with one %s", prefix, name)
	return efatest.Must(filepath.Abs(found[0]))(t)
}

func includeFlag(t *testing.T) string {
	t.Helper()
	return "-isystem" + filepath.Dir(toolkitFile(t, "include/cuda.h"))
}

// The C statements that print the value of an expression, and what a name expands to.
const (
	printValue     = `printf("%%ld\n", (long)(%s));`
	printExpansion = `puts(EXPAND(%s));`
)

// evaluate returns what a statement prints for each expression, under a header.
func evaluate(t *testing.T, header, statement string, expressions []string) map[string]string {
	t.Helper()
	lines := []string{
		"#include <stddef.h>", "#include <stdio.h>", "#include <" + header + ">",
		"#define QUOTE(x) #x", "#define EXPAND(x) QUOTE(x)", "int main(void) {",
	}
	for _, e := range expressions {
		lines = append(lines, fmt.Sprintf(statement, e))
	}
	program := filepath.Join(t.TempDir(), "facts")
	cc := exec.Command("cc", includeFlag(t), "-I"+standInSources, "-o", program, "-xc", "-")
	cc.Stdin = strings.NewReader(strings.Join(append(lines, "}"), "\n"))
	out, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", out)
	values := map[string]string{}
	for i, value := range strings.Fields(string(efatest.Must(exec.Command(program).Output())(t))) {
		values[expressions[i]] = value
	}
	require.NotEmpty(t, values)
	return values
}

const standInSources = "../internal/cudasim/c"

// declared reads abi.go: each constant's value by its C name, and each function's symbol.
func declared(t *testing.T) (constants, symbols map[string]string) {
	t.Helper()
	constants, symbols = map[string]string{}, map[string]string{}
	file := efatest.Must(parser.ParseFile(token.NewFileSet(), "abi.go", nil, parser.ParseComments))(t)
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || spec.Names[0].Name == "baseline" {
			continue
		}
		if call, ok := spec.Values[0].(*ast.CallExpr); ok {
			symbols[spec.Names[0].Name] = efatest.Must(strconv.Unquote(call.Args[0].(*ast.BasicLit).Value))(t)
			continue
		}
		name := strings.TrimSpace(spec.Comment.Text())
		require.Regexp(t, `^CU\w+$`, name, "%s needs its C name as a comment", spec.Names[0])
		require.NotContains(t, constants, name)
		constants[name] = spec.Values[0].(*ast.BasicLit).Value
	}
	return constants, symbols
}

func TestConstantsAndSymbolsMatchTheHeader(t *testing.T) {
	constants, symbols := declared(t)
	assert.Equal(t, evaluate(t, "cuda.h", printValue, slices.Collect(maps.Keys(constants))), constants)
	assert.Equal(t, evaluate(t, "cuda.h", printExpansion, slices.Collect(maps.Keys(symbols))), symbols)
}

// The package passes no struct, and has Go types of these sizes for CUDA's scalars.
func TestSizesMatchTheHeader(t *testing.T) {
	want := map[string]string{
		"sizeof(CUresult)": "4", "sizeof(CUdevice)": "4", "sizeof(CUpointer_attribute)": "4",
		"sizeof(CUdevice_attribute)": "4", "sizeof(CUcontext)": "8", "sizeof(CUdeviceptr)": "8",
		"sizeof(CUmemorytype)": "4",
	}
	assert.Equal(t, want, evaluate(t, "cuda.h", printValue, slices.Collect(maps.Keys(want))))
}

func TestTheStandInsHeaderMatchesTheRealOne(t *testing.T) {
	text := string(efatest.Must(os.ReadFile(standInSources + "/driver.h"))(t))
	values := regexp.MustCompile(`\bCU(DA)?_[A-Z_]+\b`).FindAllString(text, -1)
	for _, typedef := range regexp.MustCompile(`(?m)(CU\w+);$`).FindAllStringSubmatch(text, -1) {
		values = append(values, "sizeof("+typedef[1]+")")
	}
	values = append(values,
		"offsetof(CUmemLocation, id)", "offsetof(CUmemAccessDesc, flags)", "offsetof(CUmemAllocationProp, location)",
		"offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)")
	require.Contains(t, values, "sizeof(CUmemAllocationProp)")
	assert.Equal(t, evaluate(t, "cuda.h", printValue, values), evaluate(t, "driver.h", printValue, values))

	names := regexp.MustCompile(`\bcu[A-Z]\w+`).FindAllString(text, -1)
	assert.Equal(t, evaluate(t, "cuda.h", printExpansion, names), evaluate(t, "driver.h", printExpansion, names))
}

// Under the real header the compiler holds the stand-in to NVIDIA's prototypes, and the
// stand-in holds the package to them.
func TestEverythingPassesOnAStandInBuiltWithTheRealHeader(t *testing.T) {
	cmd := exec.Command(efatest.Must(os.Executable())(t), "-test.v", "-test.skip=Header|Stub|Driver|NoGPU|Package")
	cmd.Env = append(os.Environ(), "CUDATEST=standin", "CUDATEST_CFLAGS=-DREAL_CUDA_H -Werror "+includeFlag(t))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: TestTransfersCompareEqual ")
}

func TestNVIDIAsStub(t *testing.T) {
	stub := func() string {
		dir := t.TempDir()
		require.NoError(t, os.Symlink(toolkitFile(t, "lib/stubs/libcuda.so"), filepath.Join(dir, cudatest.Soname)))
		return dir
	}
	if !withLibrary(t, stub) {
		return
	}
	assertEveryCallFails(t, cuda.ErrNoDriver, "cuInit: CUDA error 34: no NVIDIA driver: .*toolkit's stub.*LD_LIBRARY_PATH")

	lib := efatest.Must(dl.Open(cudatest.Soname))(t)
	_, symbols := declared(t)
	for _, symbol := range symbols {
		assert.NotZero(t, lib.Lookup(symbol), "the stub lacks %s", symbol)
	}
}
