package store

import (
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A disk is the file system as Pebble sees it: one on which writes never fail.
//
// Pebble does not survive one that does. Depending on the file, it ends the
// process, from a goroutine of its own or beyond the reach of recover, or it
// retries for ever while writers wait. So the first failure stops the store
// instead, and from then on the folder is left as a crash at that moment would
// leave it. Pebble finishes in memory the work that was already due, goes on
// serving reads, and closes as usual.
type disk struct {
	vfs.FS
	spare *vfs.MemFS // the files written since the failure, by base name
	store *Store
}

// try makes a change on the real disk, and reports whether it is made.
func (d *disk) try(change func() error) bool {
	if d.store.Err() != nil {
		return false
	}
	err := change()
	if err != nil {
		d.store.fail(err)
	}
	return err == nil
}

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.create(name, func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.try(func() error { return d.store.witness.forget(old) })
	return d.create(name, func() (vfs.File, error) { return d.FS.ReuseForWrite(old, name, category) })
}

func (d *disk) create(name string, onDisk func() (vfs.File, error)) (vfs.File, error) {
	f := &diskFile{disk: d, name: name}
	d.try(f.testify)
	if d.try(func() (err error) { f.File, err = onDisk(); return err }) {
		return f, nil
	}
	return d.createSpare(name)
}

func (d *disk) createSpare(name string) (vfs.File, error) {
	return d.spare.Create(d.PathBase(name), vfs.WriteCategoryUnspecified)
}

func (d *disk) OpenDir(name string) (vfs.File, error) {
	folder, err := d.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &diskFile{File: folder, disk: d, name: name}, nil
}

func (d *disk) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if f, err := d.spare.Open(d.PathBase(name)); err == nil {
		return f, nil
	}
	return d.FS.Open(name, options...)
}

func (d *disk) Stat(name string) (vfs.FileInfo, error) {
	if info, err := d.spare.Stat(d.PathBase(name)); err == nil {
		return info, nil
	}
	return d.FS.Stat(name)
}

func (d *disk) Rename(old, name string) error {
	if !d.try(func() error { return d.FS.Rename(old, name) }) {
		d.spare.Rename(d.PathBase(old), d.PathBase(name)) // if it is there
	}
	return nil
}

// Remove may fail, which Pebble takes well. Once the store has failed, the files
// that Pebble thinks obsolete are the only copy on disk.
func (d *disk) Remove(name string) error {
	if d.try(func() error { return d.store.witness.forget(name) }) {
		return d.FS.Remove(name)
	}
	d.spare.Remove(d.PathBase(name)) // if it is there
	return nil
}

// A diskFile is a file or folder that was opened for writing on the real disk.
type diskFile struct {
	vfs.File
	disk    *disk
	name    string
	written extent
	spare   vfs.File // takes its place after the failure
}

func (f *diskFile) Write(p []byte) (int, error) {
	longer := f.written
	longer.Write(p) // first, since the file may change p
	if f.disk.try(func() error { _, err := f.File.Write(p); return err }) {
		f.written = longer
		return len(p), nil
	}
	if err := f.moveToSpare(); err != nil {
		return 0, err
	}
	return f.spare.Write(p)
}

// Stat is part of starting a new log, where no step may fail.
func (f *diskFile) Stat() (info vfs.FileInfo, err error) {
	if f.disk.try(func() error { info, err = f.File.Stat(); return err }) {
		return info, nil
	}
	if err := f.moveToSpare(); err != nil {
		return nil, err
	}
	return f.spare.Stat()
}

// moveToSpare copies what was written so far, since Pebble reads tables back. If
// the disk cannot be read either, the table's checksums turn that into an error.
func (f *diskFile) moveToSpare() (err error) {
	if f.spare != nil {
		return nil
	}
	if f.spare, err = f.disk.createSpare(f.name); err != nil {
		return err
	}
	if start, err := f.disk.FS.Open(f.name); err == nil {
		io.CopyN(f.spare, start, f.written.size)
		start.Close()
	}
	return nil
}

// testify tells the witness that all that was written is on the disk.
func (f *diskFile) testify() error { return f.disk.store.witness.note(f.name, f.written) }

func (f *diskFile) Sync() error {
	f.disk.try(f.File.Sync)
	f.disk.try(f.testify)
	return nil
}

func (f *diskFile) SyncData() error {
	f.disk.try(f.File.SyncData)
	f.disk.try(f.testify)
	return nil
}

func (f *diskFile) SyncTo(length int64) (full bool, _ error) {
	f.disk.try(func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, nil
}

func (f *diskFile) Close() error {
	if err := f.File.Close(); err != nil {
		f.disk.store.fail(err)
	}
	if f.spare != nil {
		return f.spare.Close()
	}
	return nil
}
