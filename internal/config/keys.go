package config

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/souk/souk/protocol"
)

const aNumber = "a number, such as 0.5"

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
	return key
}

func keysOf(t reflect.Type) (keys []string) {
	for field := range t.Fields() {
		keys = append(keys, keyOf(field))
	}
	return keys
}

// Keys returns the names of the settings.
func Keys() []string { return keysOf(reflect.TypeFor[Settings]()) }

// tableOf returns the type of the table that a dotted key ends in.
func tableOf(key []string) reflect.Type {
	if len(key) >= 3 && strings.EqualFold(key[0], "tools") {
		return reflect.TypeFor[Tool]()
	}
	return reflect.TypeFor[Settings]()
}

// fieldOf finds a dotted key's field. Like the decoder, it ignores case.
func fieldOf(key []string) (reflect.StructField, bool) {
	if len(key) == 1 || len(key) == 3 {
		for field := range tableOf(key).Fields() {
			if strings.EqualFold(keyOf(field), key[len(key)-1]) {
				return field, true
			}
		}
	}
	return reflect.StructField{}, false
}

// unknownKey is the error for a dotted key that means nothing, with the nearest that does.
func unknownKey(key []string) error {
	problem := protocol.Malformed.Errorf("there is no setting %.80q", strings.Join(key, "."))
	typed, known := key[len(key)-1], keysOf(tableOf(key))
	if len(key) < 3 || !strings.EqualFold(key[0], "tools") {
		typed, known = key[0], append(known, "tools")
	} else if _, misplaced := fieldOf(key[len(key)-1:]); misplaced {
		return problem.WithHint("%s belongs above the first [tools.…] line", typed)
	}
	distance := func(k string) int {
		return levenshtein.ComputeDistance(k, strings.ToLower(protocol.Printable(typed, 80)))
	}
	if nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) }); distance(nearest) <= 2 {
		return problem.WithHint("did you mean %q?", nearest)
	}
	return problem.WithHint("the settings there are %s", strings.Join(known, ", "))
}

// Set gives a setting these values: any number for a list, and otherwise one. No
// values restore its default.
func (s *Settings) Set(key string, values []string) error {
	field, ok := fieldOf([]string{key})
	if !ok {
		return unknownKey([]string{key})
	}
	setting := reflect.ValueOf(s).Elem().FieldByIndex(field.Index)
	switch {
	case len(values) == 0:
		setting.SetZero()
	case field.Type.Kind() == reflect.Slice:
		setting.Set(reflect.ValueOf(values))
	case len(values) > 1:
		return protocol.Malformed.Errorf("%s takes one value, not %d", key, len(values))
	case field.Type.Kind() == reflect.Pointer:
		number, err := strconv.ParseFloat(values[0], 64)
		if err != nil {
			return protocol.Malformed.Errorf("%s takes %s, not %.40q", key, aNumber, values[0])
		}
		setting.Set(reflect.ValueOf(&number))
	case field.Type.Kind() == reflect.Bool:
		on, err := strconv.ParseBool(values[0])
		if err != nil {
			return protocol.Malformed.Errorf("%s takes true or false, not %.40q", key, values[0])
		}
		setting.SetBool(on)
	default:
		setting.SetString(values[0])
	}
	return nil
}

// changed returns the settings in which s differs from before: their keys and new
// values, nil for one that is back at its default.
func (s Settings) changed(before Settings) map[string]any {
	changed := map[string]any{}
	for field, now := range reflect.ValueOf(s).Fields() {
		was := reflect.ValueOf(before).FieldByIndex(field.Index)
		switch {
		case isUnset(now) && !isUnset(was):
			changed[keyOf(field)] = nil
		case !isUnset(now) && !reflect.DeepEqual(now.Interface(), was.Interface()):
			changed[keyOf(field)] = now.Interface()
		}
	}
	return changed
}

func isUnset(setting reflect.Value) bool {
	return setting.IsZero() || setting.Kind() == reflect.Slice && setting.Len() == 0
}
