package daemon

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"gopkg.in/natefinch/lumberjack.v2"
)

// LogPath returns the file that the node in dir logs to, as lines of JSON. A full disk may
// have cut one short.
func LogPath(dir string) string { return filepath.Join(dir, "souk.log") }

// openLog keeps at most 30 MB of log. The file is made by the first line, and so
// only once the node has the folder.
func (d *Daemon) openLog(console io.Writer) {
	level, _ := d.config.Level()
	options := &slog.HandlerOptions{Level: level}
	file := &lumberjack.Logger{Filename: LogPath(d.dir), MaxSize: 10, MaxBackups: 2}
	handlers := []slog.Handler{slog.NewJSONHandler(&lineWriter{file, endsTorn(file.Filename)}, options)}
	if console != nil {
		handlers = append(handlers, slog.NewTextHandler(console, options))
	}
	d.log, d.logFile = slog.New(slog.NewMultiHandler(handlers...)), file
}

// A lineWriter ends a line that was cut short, so that the next one stands alone. slog's
// handler gives it one whole line at a time.
type lineWriter struct {
	file io.Writer
	torn bool
}

func (w *lineWriter) Write(line []byte) (int, error) {
	text := line
	if w.torn {
		text = slices.Concat([]byte("\n"), line)
	}
	n, err := w.file.Write(text)
	if n > 0 {
		w.torn = text[n-1] != '\n'
	}
	return max(0, n-(len(text)-len(line))), err
}

func endsTorn(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	last := []byte{'\n'}
	if _, err := file.Seek(-1, io.SeekEnd); err == nil {
		file.Read(last)
	}
	return last[0] != '\n'
}
