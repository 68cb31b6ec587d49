package srdnet

import "github.com/efa-go/verbs/efa"

// BreakQP moves the Endpoint's QP to the error state.
func BreakQP(ep *Endpoint) error {
	return ep.state.dev.qp.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState)
}
