//go:build linux

package model

import (
	"net/netip"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

type userPD struct{ num uint16 }

func (c *command) allocPD() error {
	num, err := c.AllocPD()
	if err != nil {
		return err
	}
	c.notef(" %d", num)
	c.Out(abi.AttrCoreOut, c.add(userPD{num}))
	c.Out(abi.AttrDriverOut, abi.EFANumberResp{Num: num})
	return nil
}

func (p userPD) destroy(ctx *context) error { return ctx.FreePD(p.num) }

func (p userPD) describe() spec.Object { return spec.Object{Kind: spec.KindPD, Num: uint32(p.num)} }

type userAH struct{ pd, num uint16 }

func (c *command) createAH() error {
	var req abi.CreateAH
	c.In(abi.AttrCoreIn, &req)
	p, err := find[userPD](c, req.PD)
	if err != nil {
		return err
	}
	c.notef(" for %v", netip.AddrFrom16(req.GID))
	if req.Global == 0 || req.Port != onlyPort || req.GIDIndex != 0 {
		return syscall.EINVAL
	}
	num, err := c.CreateAH(p.num, req.GID)
	if err != nil {
		return err
	}
	c.notef(", number %d", num)
	c.Out(abi.AttrCoreOut, c.add(userAH{p.num, num}))
	c.Out(abi.AttrDriverOut, abi.EFANumberResp{Num: num})
	return nil
}

func (a userAH) destroy(ctx *context) error { return ctx.DestroyAH(a.pd, a.num) }

func (a userAH) describe() spec.Object { return spec.Object{Kind: spec.KindAH, Num: uint32(a.num)} }
