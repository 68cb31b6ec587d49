//go:build linux

package vfiouser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"
)

type command uint16

const (
	cmdVersion     command = 1
	cmdDMAMap      command = 2
	cmdDMAUnmap    command = 3
	cmdDeviceInfo  command = 4
	cmdRegionInfo  command = 5
	cmdIRQInfo     command = 7
	cmdSetIRQs     command = 8
	cmdRegionRead  command = 9
	cmdRegionWrite command = 10
	cmdReset       command = 13
)

// The fixed parts of the messages. Most start with their own size.
type (
	version struct{ Major, Minor uint16 }
	dmaMap  struct {
		ArgSize, Flags     uint32
		Offset, Addr, Size uint64
	}
	dmaUnmap struct {
		ArgSize, Flags uint32
		Addr, Size     uint64
	}
	deviceInfo struct{ ArgSize, Flags, Regions, IRQKinds uint32 }
	regionInfo struct {
		ArgSize, Flags uint32
		Index          RegionIndex
		_              uint32
		Size, Offset   uint64
	}
	irqInfo struct{ ArgSize, Flags, Kind, Count uint32 }
	setIRQs struct{ ArgSize, Flags, Kind, Start, Count uint32 }
	access  struct {
		Offset uint64
		Index  RegionIndex
		Count  uint32
	}
)

// Values in those messages, which are VFIO's.
const (
	canRead, canWrite, canMap = 1, 2, 4
	unmapAll                  = 2
	canReset, isPCI           = 1, 2
	pciRegions, pciIRQKinds   = 9, 3 // up to MSI-X
	kindMSIX                  = 2
	irqHasEventFD             = 1
	dataNone, dataEventFD     = 1, 4
	actionTrigger             = 32
)

type session struct {
	function Function
	guest    *Guest
}

// handler fills in the reply's body and files.
type handler func(s session, request, reply *message) error

var handlers = map[command]handler{
	cmdVersion:     decoded(session.version),
	cmdDMAMap:      decoded(session.dmaMap),
	cmdDMAUnmap:    decoded(session.dmaUnmap),
	cmdDeviceInfo:  decoded(session.deviceInfo),
	cmdRegionInfo:  decoded(session.regionInfo),
	cmdIRQInfo:     decoded(session.irqInfo),
	cmdSetIRQs:     decoded(session.setIRQs),
	cmdRegionRead:  decoded(session.read),
	cmdRegionWrite: decoded(session.write),
	cmdReset:       func(s session, _, _ *message) error { s.function.Reset(); return nil },
}

// decoded takes a request's fixed part off its body, and passes it to run.
func decoded[T any](run func(s session, args T, request, reply *message) error) handler {
	return func(s session, request, reply *message) error {
		var args T
		n, err := binary.Decode(request.body, le, &args)
		if err != nil {
			return syscall.EINVAL
		}
		request.body = request.body[n:]
		return run(s, args, request, reply)
	}
}

func (s session) answer(request *message) *message {
	reply := &message{header: header{ID: request.ID, Command: request.Command, Flags: flagReply}}
	var err error = syscall.ENOTSUP
	if run := handlers[request.Command]; run != nil && request.Flags&flagsType == 0 {
		err = run(s, request, reply)
	}
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		reply.Flags = flagReply | flagError
		reply.Errno = uint32(errno)
		reply.body = nil
		reply.files = nil
	}
	return reply
}

func (session) version(args version, _, reply *message) error {
	if args.Major != 0 {
		return syscall.ENOTSUP
	}
	reply.body = fmt.Appendf(encode(version{}), `{"capabilities":{"max_msg_fds":%d,"max_data_xfer_size":%d}}`+"\x00", maxFiles, maxData)
	return nil
}

// dmaMap ignores memory that is read-only or has no file, such as ROMs and BARs.
func (s session) dmaMap(args dmaMap, request, _ *message) error {
	if len(request.files) == 0 || args.Flags&canWrite == 0 {
		return nil
	}
	return s.guest.Map(args.Addr, args.Size, request.files[0], args.Offset)
}

func (s session) dmaUnmap(args dmaUnmap, _, reply *message) error {
	reply.body = encode(args)
	if args.Flags&unmapAll != 0 {
		args.Addr = 0
		args.Size = ^uint64(0)
	}
	s.guest.Unmap(args.Addr, args.Size)
	return nil
}

func (session) deviceInfo(args deviceInfo, _, reply *message) error {
	reply.body = encode(deviceInfo{uint32(binary.Size(args)), canReset | isPCI, pciRegions, pciIRQKinds})
	return nil
}

func (s session) regionInfo(args regionInfo, _, reply *message) error {
	if args.Index >= pciRegions {
		return syscall.EINVAL
	}
	region := s.function.Region(args.Index)
	info := regionInfo{ArgSize: uint32(binary.Size(args)), Index: args.Index, Size: region.Size}
	if region.Size > 0 {
		info.Flags = canRead | canWrite
	}
	if region.Shared != nil {
		info.Flags |= canMap
		reply.files = []int{region.Shared.FD}
	}
	reply.body = encode(info)
	return nil
}

func (s session) irqInfo(args irqInfo, _, reply *message) error {
	if args.Kind >= pciIRQKinds {
		return syscall.EINVAL
	}
	info := irqInfo{ArgSize: uint32(binary.Size(args)), Kind: args.Kind}
	if args.Kind == kindMSIX {
		info.Flags = irqHasEventFD
		info.Count = uint32(s.function.Vectors())
	}
	reply.body = encode(info)
	return nil
}

func (s session) setIRQs(args setIRQs, request, _ *message) error {
	switch {
	case args.Flags == dataNone|actionTrigger && args.Count == 0:
		if args.Kind == kindMSIX {
			s.guest.Interrupts.release()
		}
		return nil
	case args.Flags != dataEventFD|actionTrigger, args.Kind != kindMSIX,
		uint64(args.Start)+uint64(args.Count) > uint64(s.function.Vectors()),
		len(request.files) != 0 && len(request.files) != int(args.Count):
		return syscall.EINVAL
	}
	for i := range args.Count {
		s.guest.disconnect(Vector(args.Start + i))
	}
	for i, fd := range request.files {
		s.guest.Connect(Vector(args.Start)+Vector(i), fd)
	}
	request.files = nil
	return nil
}

func (s session) region(args access) (Region, error) {
	region := s.function.Region(args.Index)
	if args.Count > maxData || args.Offset >= region.Size || uint64(args.Count) > region.Size-args.Offset {
		return region, syscall.EINVAL
	}
	return region, nil
}

func (s session) read(args access, _, reply *message) error {
	region, err := s.region(args)
	if err != nil {
		return err
	}
	data := make([]byte, args.Count)
	if region.Shared != nil {
		copy(data, region.Shared.Bytes[args.Offset:])
	} else {
		s.function.Read(args.Index, args.Offset, data)
	}
	reply.body = append(encode(args), data...)
	return nil
}

func (s session) write(args access, request, reply *message) error {
	region, err := s.region(args)
	if err != nil || len(request.body) != int(args.Count) {
		return syscall.EINVAL
	}
	if region.Shared != nil {
		copy(region.Shared.Bytes[args.Offset:], request.body)
	} else {
		s.function.Write(args.Index, args.Offset, request.body)
	}
	reply.body = encode(args)
	return nil
}
