package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply JSON from a peer may nest. Sorting members costs time
// in proportion to size times depth.
const MaxDepth = 128

// MaxInteger is the largest whole number that canonical JSON keeps exactly.
const MaxInteger = 1<<53 - 1

// Canonical returns the RFC 8785 form of a JSON value. It refuses duplicate
// names and invalid UTF-8. It rounds large integers, so it is for hashing and
// signing, never for what a tool receives.
func Canonical(raw []byte) ([]byte, error) {
	value := jsontext.Value(bytes.Clone(raw))
	if err := canonicalize(&value); err != nil {
		return nil, err
	}
	return value, nil
}

func canonicalize(value *jsontext.Value) error {
	if err := checkDepth(*value); err != nil {
		return err
	}
	if err := value.Canonicalize(); err != nil {
		return invalidJSON(err)
	}
	return nil
}

// Decode reads JSON from a peer into v. It refuses duplicate names, invalid
// UTF-8 and nesting beyond MaxDepth, and passes over unknown members.
func Decode(raw []byte, v any, options ...json.Options) error {
	if err := checkDepth(raw); err != nil {
		return err
	}
	err := json.Unmarshal(raw, v, options...)
	if err == nil {
		return nil
	}
	// Word the error by its place in the JSON, where the library would name Go types.
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return invalidJSON(err)
	}
	place := "the value"
	if semantic.JSONPointer != "" {
		place = fmt.Sprintf("member %.80q", semantic.JSONPointer)
	}
	if semantic.Err != nil {
		return Malformed.Errorf("%s is invalid: %.300v", place, semantic.Err)
	}
	return Malformed.Errorf("%s has the wrong JSON type", place)
}

func invalidJSON(err error) error {
	return Malformed.Errorf("invalid JSON: %.300s", strings.TrimPrefix(err.Error(), "jsontext: "))
}

// checkDepth leaves every other fault of raw to whoever parses it next.
func checkDepth(raw []byte) error {
	if bytes.Count(raw, []byte("{"))+bytes.Count(raw, []byte("[")) <= MaxDepth {
		return nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for dec.StackDepth() <= MaxDepth {
		if _, err := dec.ReadToken(); err != nil {
			return nil
		}
	}
	return TooLarge.Errorf("JSON nested more than %d deep", MaxDepth)
}
