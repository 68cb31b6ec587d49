package efatest

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

// CallEveryMethod calls each exported method of object, Close last, with zero arguments,
// and requires that none panics. It returns the error of each method that has one.
// Methods that a nil pointer gets from its element are left out: Go itself refuses those.
func CallEveryMethod[T any](t testing.TB, object *T) map[string]error {
	t.Helper()
	errs := map[string]error{}
	call := func(name string, method reflect.Value) {
		var args []reflect.Value
		for in := range method.Type().Ins() {
			args = append(args, reflect.Zero(in))
		}
		invoke := method.Call
		if method.Type().IsVariadic() {
			invoke = method.CallSlice
		}
		require.NotPanics(t, func() {
			for _, result := range invoke(args) {
				if result.Type() == reflect.TypeFor[error]() {
					errs[name], _ = reflect.TypeAssert[error](result)
				}
			}
		}, "%T.%s", object, name)
	}
	value := reflect.ValueOf(object)
	for method, bound := range value.Methods() {
		if _, ofElement := reflect.TypeFor[T]().MethodByName(method.Name); method.Name != "Close" && (object != nil || !ofElement) {
			call(method.Name, bound)
		}
	}
	if closer := value.MethodByName("Close"); closer.IsValid() {
		call("Close", closer)
	}
	return errs
}
