// Package queuepair makes a QP that is ready to use, as transfers, streams and the command need it.
package queuepair

import (
	"errors"

	"github.com/efa-go/verbs/efa"
)

// Config describes a QP and its CQ.
type Config struct {
	// QP's depths size the CQ. Its own CQs are ignored.
	QP efa.QPConfig
	// Prepare's RNRRetry is ignored on a device that cannot set it.
	Prepare efa.PrepareConfig
	// Direct and Channel are for the CQ. Spare is its room for other QPs' completions.
	Direct  bool
	Channel *efa.CompChannel
	Spare   int
}

// Pair is a QP, and the CQ of its sends and its receives.
type Pair struct {
	QP *efa.QP
	CQ *efa.CQ
}

// Open makes a QP in RTS, on a new CQ that is deep enough for it.
func Open(pd *efa.PD, cfg Config) (p Pair, err error) {
	entries := cfg.QP.MaxSendWR + cfg.QP.MaxRecvWR + cfg.Spare
	if cfg.Direct {
		p.CQ, err = pd.Context().CreateCQEx(efa.CQExConfig{Entries: entries, Channel: cfg.Channel, Direct: true})
	} else {
		p.CQ, err = pd.Context().CreateCQ(efa.CQConfig{Entries: entries, Channel: cfg.Channel})
	}
	if err != nil {
		return Pair{}, err
	}
	if p.QP, err = OpenOn(pd, p.CQ, cfg.QP, cfg.Prepare); err != nil {
		return Pair{}, errors.Join(err, p.CQ.Close())
	}
	return p, nil
}

// OpenOn is Open for a CQ that exists.
func OpenOn(pd *efa.PD, cq *efa.CQ, cfg efa.QPConfig, prepare efa.PrepareConfig) (*efa.QP, error) {
	attr, err := pd.Context().QueryEFADevice()
	if err != nil {
		return nil, err
	}
	if attr.Caps&efa.CapRNRRetry == 0 {
		prepare.RNRRetry = 0
	}
	cfg.SendCQ = cq
	cfg.RecvCQ = cq
	qp, err := pd.CreateQP(cfg)
	if err != nil {
		return nil, err
	}
	if err := qp.Prepare(prepare); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

// Close closes the QP, and then the CQ. The zero Pair has nothing to close.
func (p Pair) Close() error {
	if err := p.QP.Close(); err != nil {
		return err
	}
	return p.CQ.Close()
}
