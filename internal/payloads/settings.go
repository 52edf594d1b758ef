package payloads

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/orderly/orderly/pipeline/conn"
)

// Settings say where schemas are. A pipeline records them, so they hold the files' text and no credential.
type Settings struct {
	Registry []string `json:"registry,omitempty"`
	// Files has a schema by what it is for: value, key, or an id.
	Files map[string]Definition `json:"files,omitempty"`
	// RawKeys is for a pipeline whose stored ids were made from the bytes of keys.
	RawKeys bool `json:"-"`
}

// IsZero reports whether the settings name no schema.
func (s Settings) IsZero() bool { return len(s.Registry)+len(s.Files) == 0 }

// Over returns the recorded settings, with what s has in place of theirs.
func (s Settings) Over(recorded Settings) Settings {
	if len(s.Registry) > 0 {
		recorded.Registry = s.Registry
	}
	files := map[string]Definition{}
	maps.Copy(files, recorded.Files)
	maps.Copy(files, s.Files)
	recorded.Files = files
	return recorded
}

// Open returns the decoder that a command's flags describe. It does not ask the registry.
func Open(c conn.Config) (*Decoder, error) {
	settings, err := Load(c.Registry)
	if err != nil {
		return nil, err
	}
	return settings.Open(c)
}

// Open returns a decoder for the settings, with the credentials in c. It is nil if JSON needs none.
func (s Settings) Open(c conn.Config) (*Decoder, error) {
	if s.IsZero() && !s.RawKeys {
		return nil, nil
	}
	d := &Decoder{rawKeys: s.RawKeys, files: map[schemaID]*schema{}}
	for purpose, definition := range s.Files {
		compiled, err := definition.compile("the --schema-file for " + purpose)
		if err != nil {
			return nil, fmt.Errorf("--schema-file for %s: %w", purpose, err)
		}
		id, _ := strconv.ParseUint(purpose, 10, 32)
		switch purpose {
		case Value.String():
			d.bare[Value], compiled.unframed = compiled, true
		case Key.String():
			d.bare[Key], compiled.unframed = compiled, true
		default:
			d.files[schemaID{number: uint32(id)}] = compiled
		}
	}
	if len(s.Registry) == 0 {
		return d, nil
	}
	client, err := c.RegistryClient()
	if err != nil {
		return nil, err
	}
	d.registry, err = newRegistry(s.Registry, client)
	return d, err
}

// forImport marks an Avro file whose named types the files after it may use.
const forImport = "import"

// Load reads and checks the files that the flags name.
func Load(flags conn.Registry) (Settings, error) {
	s := Settings{Registry: flags.URLs, Files: map[string]Definition{}}
	var shared []Import
	for _, flag := range flags.Files {
		purpose, path := cutPurpose(flag)
		definition, err := readDefinition(path, shared)
		if err == nil {
			_, err = definition.compile(path)
		}
		_, repeated := s.Files[purpose]
		switch {
		case err != nil:
			return s, fmt.Errorf("--schema-file %s: %w", flag, err)
		case repeated:
			return s, fmt.Errorf("--schema-file is given twice for %s; write ID=FILE for each schema id, or import=FILE for types that a later file uses", purpose)
		case purpose == forImport:
			shared = append(shared, Import{filepath.Base(path), definition.Text})
		default:
			s.Files[purpose] = definition
		}
	}
	return s, nil
}

func cutPurpose(flag string) (purpose, path string) {
	purpose, path, _ = strings.Cut(flag, "=")
	if id, err := strconv.ParseUint(purpose, 10, 32); err == nil && id > 0 {
		return strconv.FormatUint(id, 10), path
	} else if slices.Contains([]string{Value.String(), Key.String(), forImport}, purpose) {
		return purpose, path
	}
	return Value.String(), flag
}

func readDefinition(path string, shared []Import) (d Definition, err error) {
	if file, message, found := strings.Cut(path, ".proto#"); found {
		path, d.Message = file+".proto", message
	}
	d.Text, err = readText(path)
	if err != nil {
		return d, err
	}
	if filepath.Ext(path) != ".proto" {
		d.Type, d.Imports = sr.TypeAvro, slices.Clone(shared)
		return d, nil
	}
	d.Type = sr.TypeProtobuf
	path, err = filepath.Abs(path)
	if err != nil {
		return d, err
	}
	return d, d.readImports(filepath.Dir(path), filepath.Base(path), d.Text, map[string]bool{})
}

func readText(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.TrimPrefix(string(text), "\uFEFF"), err
}

// readImports looks for a Protobuf file's imports in dir and then above it, since they are named from a root.
func (d *Definition) readImports(dir, name, text string, seen map[string]bool) error {
	file, err := parseProtobuf(name, text)
	if err != nil {
		return err
	}
	for _, imported := range file.GetDependency() {
		if seen[imported] || builtIn(imported) {
			continue
		}
		seen[imported] = true
		root := dir
		text, err := readText(filepath.Join(root, imported))
		for os.IsNotExist(err) && root != filepath.Dir(root) {
			root = filepath.Dir(root)
			text, err = readText(filepath.Join(root, imported))
		}
		if os.IsNotExist(err) {
			return fmt.Errorf("%s imports %s, which is not in %s or a directory above it", name, imported, dir)
		} else if err != nil {
			return err
		}
		if err := d.readImports(dir, imported, text, seen); err != nil {
			return err
		}
		d.Imports = append(d.Imports, Import{imported, text})
	}
	return nil
}
