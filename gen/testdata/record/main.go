// This program makes every call twice in each scenario of ../world.c, through the
// real header and through package verbs, and prints a line for each. Built
// without cgo, it prints how each call fails. The test generates calls.
package main

import (
	"errors"
	"fmt"
	"reflect"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/internal/dl"
)

type call struct {
	name      string
	fn        any
	void      bool // C returns nothing
	usesSlots bool
}

var world dl.Library

func c(name string, args ...uintptr) (uintptr, syscall.Errno) {
	return dl.Call(world.Symbol(name, "WORLD"), args...)
}

func text(p uintptr, _ syscall.Errno) string {
	var s []byte
	for b := *(**byte)(unsafe.Pointer(&p)); b != nil && *b != 0; b = (*byte)(unsafe.Add(unsafe.Pointer(b), 1)) {
		s = append(s, *b)
	}
	return string(s)
}

// value reads the low bytes of a word as a t.
func value(t reflect.Type, word uintptr) reflect.Value {
	if t.Kind() == reflect.String {
		return reflect.ValueOf(text(word, 0))
	}
	return reflect.NewAt(t, unsafe.Pointer(&word)).Elem()
}

func show(v reflect.Value) string {
	if v.Kind() == reflect.Pointer {
		return fmt.Sprint(v.UnsafePointer())
	}
	return fmt.Sprint(v)
}

// inGo returns the call's value, if it has one, and its error as an errno.
func (k call) inGo(arg func(i int) uintptr) (result string, errno syscall.Errno) {
	fn := reflect.ValueOf(k.fn)
	args := make([]reflect.Value, fn.Type().NumIn())
	for i := range args {
		args[i] = value(fn.Type().In(i), arg(i))
	}
	for _, out := range fn.Call(args) {
		if out.Kind() != reflect.Interface {
			result = show(out)
		} else if err, _ := out.Interface().(error); err != nil && !errors.As(err, &errno) {
			errno = syscall.EBADMSG
			if errors.Is(err, errors.ErrUnsupported) {
				errno = syscall.EOPNOTSUPP
			}
		}
	}
	return result, errno
}

// inC returns what inGo should, going by the conventions in the manual pages.
func (k call) inC() (string, syscall.Errno) {
	ret, errno := c("call_" + k.name)
	n := int32(ret)
	failure := syscall.Errno(max(n, -n))
	if n == -1 {
		failure = errno
	}
	switch t := reflect.TypeOf(k.fn).Out(0); {
	case k.void:
		return "", 0
	case t.Kind() == reflect.Interface:
		return "", failure
	case t.Kind() == reflect.Int && int(ret) < 0: // C has extended an int's sign, and an ssize_t has 64 bits
		return "0", failure
	case t.Kind() == reflect.Int:
		return fmt.Sprint(int(ret)), 0
	case k.name == "ibv_qp_to_qp_ex" && ret == 0:
		return "<nil>", syscall.EOPNOTSUPP
	case k.name == "ibv_rereg_mr" && n != 0,
		ret == 0 && (t.Kind() == reflect.Pointer || t.Kind() == reflect.UnsafePointer || t.Kind() == reflect.String):
		return show(value(t, ret)), errno
	default:
		return show(value(t, ret)), 0
	}
}

func (k call) compare(index uintptr, scenario string) {
	report := func(side, result string, errno syscall.Errno) {
		fmt.Printf("%s %s, %s: result %q errno %d: %s\n", side, k.name, scenario, result, errno, text(c("finish")))
	}
	c("reset", index)
	result, errno := k.inGo(func(i int) uintptr {
		word, _ := c("argument_"+k.name, uintptr(i))
		return word
	})
	// Here C would jump to address 0.
	if k.usesSlots && (scenario == "no slots" || scenario == "plain context" && k.name == "ibv_close_xrcd") {
		report("alone", result, errno)
		return
	}
	report("go", result, errno)
	c("reset", index)
	result, errno = k.inC()
	report("c", result, errno)
}

func main() {
	if !dl.Supported {
		for _, k := range calls {
			_, errno := k.inGo(func(int) uintptr { return 0 })
			fmt.Printf("%s %d\n", k.name, errno)
		}
		return
	}
	var err error
	world, err = dl.Open("libibverbs.so.1")
	if err != nil {
		panic(err)
	}
	for i := uintptr(0); text(c("scenario_name", i)) != ""; i++ {
		for _, k := range calls {
			k.compare(i, text(c("scenario_name", i)))
		}
	}
}
