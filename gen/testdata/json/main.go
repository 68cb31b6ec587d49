// This program fills each struct of package verbs, and prints what JSON does with
// it: whole, refused or LOST. The test generates values.
package main

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// fill gives a value to all the numbers in v, exported or not, but for reserved fields and locks.
func fill(v reflect.Value) {
	v = reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if f := v.Type().Field(i); f.Name != "_" && !strings.HasPrefix(f.Type.Name(), "pthread") {
				fill(v.Field(i))
			}
		}
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i))
		}
	case v.CanUint():
		v.SetUint(0xf1e2d3c4b5a69788)
	case v.CanInt():
		v.SetInt(-77)
	}
}

func main() {
	for _, v := range values {
		t := reflect.TypeOf(v)
		sent := reflect.New(t)
		received := reflect.New(t)
		fill(sent.Elem())
		text, err := json.Marshal(sent.Elem().Interface())
		switch {
		case err != nil:
			fmt.Println(t.Name(), "refused")
		case json.Unmarshal(text, received.Interface()) == nil && reflect.DeepEqual(sent.Interface(), received.Interface()):
			fmt.Println(t.Name(), "whole")
		default:
			fmt.Println(t.Name(), "LOST")
		}
	}
}
