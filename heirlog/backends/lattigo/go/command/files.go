package command

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"heirlog/wire"
)

const secretName, publicName = "secret.key", "public.keys"

// drafts are the files and folders that go again unless the command succeeds.
var drafts struct {
	sync.Mutex
	paths []string
}

// removeDrafts keeps the lock, since the process is about to end.
func removeDrafts() {
	drafts.Lock()
	for _, path := range slices.Backward(drafts.paths) {
		os.Remove(path)
	}
}

func removeDraftsOnSignal() {
	signals := make(chan os.Signal, 1)
	for _, each := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(each) {
			signal.Notify(signals, each)
		}
	}
	go func() {
		received := <-signals
		removeDrafts()
		os.Exit(128 + int(received.(syscall.Signal)))
	}()
}

// whole does work that no signal cuts in two.
func whole(work func()) {
	drafts.Lock()
	defer drafts.Unlock()
	work()
}

// about names the user's path in a fault, where the system would name a draft.
func about(path string, err error) {
	if err != nil {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		fail("%s: %w", path, err)
	}
}

// open leaves the file open until the process ends.
func open(path string) *os.File {
	file, err := os.Open(path)
	about(path, err)
	return file
}

// create must be called within whole. It never takes the place of a file.
func create(path, shownAs string, mode fs.FileMode) *os.File {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	about(shownAs, err)
	drafts.paths = append(drafts.paths, path)
	return file
}

// draft writes a hidden file beside the path, and gives its name.
func draft(path string, mode fs.FileMode, write func(io.Writer)) string {
	var file *os.File
	whole(func() {
		file = create(filepath.Join(filepath.Dir(path), ".draft-"+rand.Text()), path, mode)
	})
	defer file.Close()
	write(file)
	about(path, file.Sync())
	about(path, file.Close())
	return file.Name()
}

func draftOf(path string, mode fs.FileMode, data []byte) string {
	return draft(path, mode, func(file io.Writer) {
		_, err := file.Write(data)
		about(path, err)
	})
}

func makeFolder(path string) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path {
		makeFolder(filepath.Dir(path))
		about(path, os.Mkdir(path, 0o700))
		drafts.paths = append(drafts.paths, path)
	}
}

// writeKeys leaves both files or neither. The public keys come first, for a process that is killed outright.
func writeKeys(folder string, write func(secret, public io.Writer)) {
	if folder == "" {
		fail("the folder for the keys has no name")
	}
	secret, public := filepath.Join(folder, secretName), filepath.Join(folder, publicName)
	for _, path := range []string{secret, public} {
		if _, err := os.Lstat(path); err == nil {
			fail("%s exists already, and keys are never overwritten: give another folder", path)
		}
	}
	whole(func() {
		makeFolder(filepath.Clean(folder))
	})
	var key bytes.Buffer
	publicDraft := draft(public, 0o666, func(file io.Writer) {
		write(&key, file)
	})
	secretDraft := draftOf(secret, 0o600, key.Bytes())
	whole(func() {
		for _, move := range [][2]string{{publicDraft, public}, {secretDraft, secret}} {
			// Of two commands at once, only one can create the name. A rename alone would replace the other's file.
			create(move[1], move[1], 0o600).Close()
			about(move[1], os.Rename(move[0], move[1]))
		}
		drafts.paths = nil
	})
}

// writeMessage replaces the file at path only with a whole message. A device or a pipe is written directly.
func writeMessage(path string, inputs []string, write func(io.Writer)) {
	mode := fs.FileMode(0o666)
	existing, err := os.Stat(path)
	if name := filepath.Base(path); name == secretName || name == publicName {
		fail("%s is the name of a key, which is never overwritten", path)
	}
	if err == nil && existing.Mode().IsRegular() {
		for _, input := range inputs {
			if read, err := os.Stat(input); err == nil && os.SameFile(existing, read) {
				fail("%s is an input of this command, so it cannot be the output", path)
			}
		}
		old := open(path)
		if wire.IsKey(old) {
			fail("%s is a key, which is never overwritten", path)
		}
		old.Close()
		path, mode = must(filepath.EvalSymlinks(path)), existing.Mode().Perm()
	}
	var message bytes.Buffer
	write(&message)
	if err == nil && !existing.Mode().IsRegular() {
		about(path, os.WriteFile(path, message.Bytes(), mode))
		return
	}
	about(path, os.Rename(draftOf(path, mode, message.Bytes()), path))
}
