package bcast

import "context"

const localBuffer = 1 << 20

// copyLocal is rank 0's own copy, which reads the source by itself, so that a slow disk
// here holds up no other rank. Its buffers take memory bytes at most.
func copyLocal(ctx context.Context, s *source, cfg destConfig, memory int64) error {
	d, err := openDest(ctx, cfg, &s.manifest)
	if err != nil {
		return err
	}
	defer d.close()
	size := min(memory/2, localBuffer)
	workers := min(int(memory/size), ioWorkers)
	buffers := make(chan []byte, workers)
	count := int((s.size() + size - 1) / size)
	for range min(workers, count) {
		buffers <- make([]byte, size)
	}
	err = inParallel(ctx, count, workers, func(i int) error {
		buf := <-buffers
		defer func() { buffers <- buf }()
		offset := int64(i) * size
		data := buf[:min(size, s.size()-offset)]
		if err := s.readAt(data, offset); err != nil {
			return err
		}
		return d.writeAt(data, offset)
	})
	if err != nil {
		return err
	}
	if err := s.verify(ctx); err != nil {
		return err
	}
	return d.commit()
}
