package helpers

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// encodeValue returns value as JSON, if that decodes to the same value.
func encodeValue[T any](value T) ([]byte, error) {
	data, err := json.Marshal(&value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", opGather, err)
	}
	if len(data) > maxGatherSize {
		return nil, invalid(opGather, "the value has %d bytes as JSON, and the limit is %d; move more than that with a transfer", len(data), maxGatherSize)
	}
	var decoded T
	if err := decodeValue(data, &decoded); err != nil {
		return nil, fmt.Errorf("%s: a %T cannot be read back from its JSON: %w", opGather, value, err)
	}
	if path, differs := difference(reflect.ValueOf(&value).Elem(), reflect.ValueOf(&decoded).Elem()); differs {
		return nil, invalid(opGather, "JSON would change %T%.200s; export a field or tag it `json:\"-\"`, "+
			"name an embedded one, keep raw bytes in a []byte, and use a concrete type in place of an interface", value, path)
	}
	return data, nil
}

func decodeValue(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// difference finds where got, which was decoded from the JSON of sent, differs from it. Unlike
// reflect.DeepEqual it takes an empty slice or map for a nil one, skips fields that are tagged
// to be left out, and trusts a type that encodes itself, as a time.Time does.
func difference(sent, got reflect.Value) (path string, differs bool) {
	if !sent.IsValid() || !got.IsValid() {
		return "", sent.IsValid() != got.IsValid()
	}
	if sent.Type() != got.Type() {
		return "", true
	}
	if sent.Kind() != reflect.Pointer && encodesItself(sent.Type()) {
		return "", false
	}
	switch sent.Kind() {
	case reflect.Pointer, reflect.Interface:
		return difference(sent.Elem(), got.Elem())
	case reflect.Struct:
		return fieldDifference(sent, got)
	case reflect.Slice, reflect.Array:
		if sent.Len() != got.Len() {
			return "", true
		}
		for i := range sent.Len() {
			if path, differs := difference(sent.Index(i), got.Index(i)); differs {
				return fmt.Sprintf("[%d]%s", i, path), true
			}
		}
		return "", false
	case reflect.Map:
		for key, value := range sent.Seq2() {
			if path, differs := difference(value, got.MapIndex(key)); differs {
				return fmt.Sprintf("[%q]%s", fmt.Sprint(key), path), true
			}
		}
		return "", false
	case reflect.Func, reflect.Chan:
		return "", !sent.IsNil()
	}
	return "", !sent.Equal(got)
}

func fieldDifference(sent, got reflect.Value) (path string, differs bool) {
	for field, value := range sent.Fields() {
		switch {
		case field.Tag.Get("json") == "-":
			continue
		case field.IsExported() || field.Anonymous && reflect.Indirect(value).Kind() == reflect.Struct:
			path, differs = difference(value, got.FieldByIndex(field.Index))
		default:
			differs = !value.IsZero()
		}
		if differs {
			return "." + field.Name + path, true
		}
	}
	return "", false
}

// encodesItself is false for a struct that may only have inherited the method from an embedded
// field, since JSON then drops its other fields.
func encodesItself(t reflect.Type) bool {
	if !hasEncoder(t) {
		return false
	}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.Anonymous && hasEncoder(field.Type) {
				return false
			}
		}
	}
	return true
}

func hasEncoder(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
