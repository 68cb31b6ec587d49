package parse

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"text/scanner"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// compact drops comments from C text, and all space but one between two words.
func compact(text string) string {
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Mode = scanner.ScanIdents | scanner.ScanInts | scanner.ScanStrings | scanner.ScanComments | scanner.SkipComments
	s.Error = func(*scanner.Scanner, string) {} // cc has accepted the text
	var out strings.Builder
	afterWord := false
	for tok := s.Scan(); tok != scanner.EOF; tok = s.Scan() {
		word := tok == scanner.Ident || tok == scanner.Int
		if word && afterWord {
			out.WriteByte(' ')
		}
		out.WriteString(s.TokenText())
		afterWord = word
	}
	return out.String()
}

func fingerprint(compacted string) string {
	sum := sha256.Sum256([]byte(compacted))
	return hex.EncodeToString(sum[:6])
}

const (
	fieldPath = `(\w+(?:(?:->|\.)\w+)*)`
	finalCall = `(?:return )?` + fieldPath + `\((.*)\);$`
	refusal   = `if\(!vctx\)(?:return[ -]EOPNOTSUPP;|\{return[ -]EOPNOTSUPP;\}|\{errno=EOPNOTSUPP;return NULL;\})`
)

var (
	plainBody = regexp.MustCompile(`^` + finalCall)
	// The generated stub checks the slot whether or not the header does.
	extendedBody = regexp.MustCompile(`^struct verbs_context\*vctx(?:;vctx)?=verbs_get_ctx(?:_op)?\(` + fieldPath +
		`(?:,(\w+))?\);(?:` + refusal + `)?` + finalCall)
	argument  = regexp.MustCompile(`^(?:(\w+)|sizeof\(\*(\w+)\))$`)
	separator = regexp.MustCompile(`->|\.`)
)

// recognise returns the call that a compacted body makes, or nil if the body
// does anything besides.
func recognise(body string, params []cdecl.Param) *cdecl.Forward {
	var fw cdecl.Forward
	var args string
	if m := extendedBody.FindStringSubmatch(body); m != nil {
		slot, ok := strings.CutPrefix(m[3], "vctx->")
		if !ok || m[2] != "" && m[2] != slot {
			return nil
		}
		fw = cdecl.Forward{Path: separator.Split(m[1], -1), Slot: slot, Extended: true}
		args = m[4]
	} else if m := plainBody.FindStringSubmatch(body); m != nil {
		path := separator.Split(m[1], -1)
		last := len(path) - 1
		fw = cdecl.Forward{Callee: m[1], Path: path[:last], Slot: path[last]}
		args = m[2]
		if last == 0 {
			fw = cdecl.Forward{Callee: m[1], Extern: m[1]}
		}
	} else {
		return nil
	}
	if !readArgs(&fw, args, params) {
		return nil
	}
	return &fw
}

// readArgs fills fw.Args, and reports whether the call uses parameters alone.
func readArgs(fw *cdecl.Forward, args string, params []cdecl.Param) bool {
	isParam := func(name string) bool {
		return slices.ContainsFunc(params, func(p cdecl.Param) bool { return p.Name == name })
	}
	for _, arg := range strings.FieldsFunc(args, func(r rune) bool { return r == ',' }) {
		m := argument.FindStringSubmatch(arg)
		if m == nil || !isParam(m[1]+m[2]) {
			return false
		}
		fw.Args = append(fw.Args, cdecl.Arg{Param: m[1] + m[2], SizeOf: m[2] != ""})
	}
	return fw.Extern != "" || isParam(fw.Path[0])
}
