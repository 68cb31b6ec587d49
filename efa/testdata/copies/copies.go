// Package copies takes each handle by value, for go vet to flag.
package copies

import "github.com/efa-go/verbs/efa"

func _(efa.Context, efa.PD, efa.CQ, efa.QP, efa.MR, efa.AH, efa.CompChannel, efa.CompCounter) {}
