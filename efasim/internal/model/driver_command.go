//go:build linux

package model

import (
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/abi"
)

// NeedFile is the error of a command that names one of the client's file
// descriptors. It has had no effect: run it again with that file.
type NeedFile int32

func (fd NeedFile) Error() string { return fmt.Sprintf("needs file descriptor %d", int32(fd)) }

// NewFile is a file for the client, whose number for it belongs at Addr. The
// caller closes FD.
type NewFile struct {
	FD   int
	Addr uint64
}

// command is one ioctl in progress.
type command struct {
	*abi.Call
	*context
	files   map[int32]int // the client's descriptors, by its numbers for them
	newFile *NewFile
	note    string // for the trace
}

type handler struct {
	name string
	run  func(*command) error
}

var commands = map[abi.Command]handler{
	abi.CmdGetContext:    {"open context", (*command).getContext},
	abi.CmdQueryDevice:   {"query device", (*command).queryDevice},
	abi.CmdQueryDeviceEx: {"query device", (*command).queryDeviceEx},
	abi.CmdQueryPort:     {"query port", (*command).queryPort},
	abi.CmdAllocPD:       {"allocate PD", (*command).allocPD},
	abi.CmdDeallocPD:     {"free PD", destroyByHandle[userPD]},
	abi.CmdCreateAH:      {"create AH", (*command).createAH},
	abi.CmdDestroyAH:     {"destroy AH", destroyByHandle[userAH]},
	abi.CmdRegMR:         {"register MR", (*command).regMR},
	abi.CmdDeregMR:       {"deregister MR", destroyByHandle[userMR]},
	abi.CmdCreateChannel: {"create channel", (*command).createChannel},
	abi.CmdDestroyCQ:     {"destroy CQ", (*command).destroyCQ},
	abi.CmdCreateQP:      {"create QP", (*command).createQP},
	abi.CmdQueryQP:       {"query QP", (*command).queryQP},
	abi.CmdModifyQP:      {"modify QP", (*command).modifyQP},
	abi.CmdDestroyQP:     {"destroy QP", (*command).destroyQP},
}

// genericCommands are all that a device of another kind answers.
var genericCommands = []abi.Command{
	abi.CmdGetContext, abi.CmdQueryDevice, abi.CmdQueryDeviceEx, abi.CmdQueryPort, abi.CmdAllocPD, abi.CmdDeallocPD,
}

func (d *device) driver() uint32 {
	if d.NotEFA {
		return abi.DriverRXE
	}
	return abi.DriverEFA
}

var methods = map[abi.Method]handler{
	abi.MethodQueryPort:      {"query port", (*command).queryPortEx},
	abi.MethodQueryGID:       {"query GID", (*command).queryGID},
	abi.MethodCreateCQ:       {"create CQ", (*command).createCQ},
	abi.MethodRegDMABuf:      {"register dma-buf MR", (*command).regDMABuf},
	abi.MethodQueryMR:        {"query MR", (*command).queryMR},
	abi.MethodCounterCaps:    {"query counter limits", (*command).counterCaps},
	abi.MethodCreateCounter:  {"create counter", (*command).createCounter},
	abi.MethodDestroyCounter: {"destroy counter", (*command).destroyCounter},
	abi.MethodModifyCounter:  {"modify counter", (*command).modifyCounter},
	abi.MethodAttachCounter:  {"attach counter", (*command).attachCounter},
}

// Ioctl runs the ioctl at addr on the device file with that inode. Its error is
// a syscall.Errno or a NeedFile. The caller keeps files.
func (c *Client) Ioctl(inode, addr uint64, files map[int32]int) (*NewFile, error) {
	ctx := c.contexts[inode]
	if ctx == nil {
		return nil, syscall.EBADF
	}
	call, err := abi.ReadCall(c.proc, addr)
	if err != nil {
		return nil, err
	}
	if call.Driver != ctx.dev.driver() {
		return nil, syscall.EINVAL
	}
	cmd := &command{Call: call, context: ctx, files: files}
	h, err := cmd.handler()
	if err != nil {
		return nil, err
	}
	ctx.tick()
	err = cmd.run(h)
	ctx.notify()
	if _, again := err.(NeedFile); !again { //nolint:errorlint // Handlers do not wrap errors.
		ctx.dev.stats.countCommand(h.name, err)
		cmd.log(h, err)
	}
	return cmd.newFile, err
}

func (c *command) handler() (handler, error) {
	h, known := methods[c.Method]
	known = known && !c.dev.NotEFA
	needsContext := true
	if c.Method == abi.MethodInvokeWrite {
		number := abi.Command(c.Value(abi.AttrCommand))
		h, known = commands[number]
		if !known || c.dev.NotEFA && !slices.Contains(genericCommands, number) {
			return h, syscall.EOPNOTSUPP
		}
		needsContext = number != abi.CmdGetContext && number != abi.CmdQueryDevice
	}
	switch {
	case !known:
		return h, syscall.EPROTONOSUPPORT // libibverbs falls back on a command
	case needsContext && c.async == nil:
		return h, syscall.EINVAL
	}
	return h, c.Err()
}

// run calls a handler, and undoes what it made if the client cannot be told.
func (c *command) run(h handler) error {
	next := c.handles
	err := h.run(c)
	if c.Err() != nil {
		err = c.Err()
	}
	if err != nil && c.handles != next {
		_ = c.remove(next) // nothing uses it yet
	}
	if err != nil && c.newFile != nil {
		unix.Close(c.newFile.FD)
		c.newFile = nil
	}
	return err
}

func (c *command) log(h handler, err error) {
	if c.trace == nil || c.async == nil {
		return
	}
	outcome := "ok"
	if err != nil {
		outcome = err.Error()
	}
	c.Tracef("process %d: %s%s: %s", c.pid, h.name, c.note, outcome)
}

// notef adds to the command's line in the trace.
func (c *command) notef(format string, args ...any) {
	if c.trace != nil {
		c.note += fmt.Sprintf(format, args...)
	}
}

// request decodes a command's request, and returns any error so far.
func (c *command) request(dst any) error {
	c.In(abi.AttrCoreIn, dst)
	return c.Err()
}

// clientFile returns this process's descriptor for one of the client's.
func (c *command) clientFile(theirs int32) (int, error) {
	if fd, ok := c.files[theirs]; ok {
		return fd, nil
	}
	return -1, NeedFile(theirs)
}

// find returns the object with that handle, if it is a T and no input so far was bad.
func find[T object](c *command, handle uint32) (T, error) {
	o, ok := c.objects[handle].(T)
	switch {
	case c.objects[handle] == nil:
		return o, syscall.ENOENT
	case !ok, c.Err() != nil:
		return o, syscall.EINVAL
	}
	return o, nil
}

func destroy[T object](c *command, handle uint32) (T, error) {
	o, err := find[T](c, handle)
	if err != nil {
		return o, err
	}
	c.notef(" %d", o.describe().Num)
	return o, c.remove(handle)
}

func destroyByHandle[T object](c *command) error {
	_, err := destroy[T](c, uint32(c.Value(abi.AttrCoreIn)))
	return err
}
