package rules

import (
	"fmt"
	"reflect"
	"strings"
)

var (
	resultNames = [...]string{
		None: "None", Status: "Status", Count: "Count", Code: "Code", Value: "Value",
		Truth: "Truth", Object: "Object", View: "View", Text: "Text",
	}
	constantNames = map[string]string{Integer: "Integer", Alone: "Alone"}
)

// Literal spells the value of a rule as this package's source would.
func Literal(value any) string {
	switch value := value.(type) {
	case Result:
		return resultNames[value]
	case Alias:
		if value.Name == "" {
			return "NoAlias"
		}
	case string:
		if name, ok := constantNames[value]; ok {
			return name
		}
	}
	var parts []string
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Struct:
		for field, fieldValue := range v.Fields() {
			if !fieldValue.IsZero() {
				parts = append(parts, field.Name+": "+Literal(fieldValue.Interface()))
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			parts = append(parts, Literal(v.Index(i).Interface()))
		}
	default:
		return fmt.Sprintf("%#v", value)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
