// Package browsertest drives Chromium for the tests of the status page.
package browsertest

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/test/testenv"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the page")

type object = map[string]any

// Browser is a tab of Chromium, driven over the DevTools protocol. The test fails if the page throws an exception.
type Browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	answers  *bufio.Reader
	session  string
	calls    int
}

// The widths of a laptop and of a phone.
const (
	Wide   = 1360
	Narrow = 390
)

// New starts Chromium with a window of some width. Without Chromium it skips the test, unless servers are required.
func New(t *testing.T, width int) *Browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("ORDERLY_TEST_REQUIRE_SERVERS") != "1" {
		t.Skip("chromium is not on PATH")
	}
	check(t, err)
	profile, err := os.MkdirTemp("", "orderly-chromium-")
	check(t, err)
	command := exec.Command(chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
	if os.Geteuid() == 0 {
		command.Args = append(command.Args, "--no-sandbox") // it does not start as root otherwise
	}
	itsInput, commands, err := os.Pipe()
	check(t, err)
	answers, itsOutput, err := os.Pipe()
	check(t, err)
	command.ExtraFiles = []*os.File{itsInput, itsOutput}
	check(t, command.Start())
	itsInput.Close()
	itsOutput.Close()
	t.Cleanup(func() {
		commands.Close() // which ends it
		overdue := time.AfterFunc(10*time.Second, func() { _ = command.Process.Kill() })
		defer overdue.Stop()
		_ = command.Wait()
		answers.Close()
		_ = os.RemoveAll(profile) // its helper processes may still write there
	})
	b := &Browser{t: t, commands: commands, pipe: answers, answers: bufio.NewReader(answers)}
	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	b.call("Runtime.enable", nil, nil)
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	b.Resize(width, 844)
	return b
}

// Resize sets the size of the window.
func (b *Browser) Resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (b *Browser) call(method string, parameters object, result any) {
	b.t.Helper()
	b.calls++
	request, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.calls, method, parameters, b.session})
	check(b.t, err)
	_, err = b.commands.Write(append(request, 0))
	check(b.t, err)
	check(b.t, b.pipe.SetReadDeadline(time.Now().Add(2*time.Minute)))
	for {
		data, err := b.answers.ReadBytes(0)
		check(b.t, err)
		var message struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		check(b.t, json.Unmarshal(data[:len(data)-1], &message))
		switch {
		case message.Method == "Runtime.exceptionThrown":
			b.t.Fatalf("the page threw %s", message.Params)
		case message.ID != b.calls:
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case result != nil:
			check(b.t, json.Unmarshal(message.Result, result))
			return
		default:
			return
		}
	}
}

// Eval returns the value of a script as text. In it, $ is querySelector.
func (b *Browser) Eval(script string) string {
	b.t.Helper()
	var answer struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{
		"expression": "{ const $ = (s) => document.querySelector(s); " + script + " }", "returnByValue": true, "awaitPromise": true,
	}, &answer)
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", script, answer.ExceptionDetails)
	}
	return fmt.Sprint(answer.Result.Value)
}

// Open loads a page.
func (b *Browser) Open(url string) {
	b.t.Helper()
	b.call("Page.navigate", object{"url": url}, nil)
	b.Until(`document.readyState === "complete" && location.protocol === "http:"`)
}

// Until waits until a script is true.
func (b *Browser) Until(condition string) {
	b.t.Helper()
	testenv.Eventually(b.t, condition, func() bool { return b.Eval(condition) == "true" })
}

// Assert fails the test unless a script is true.
func (b *Browser) Assert(condition string) {
	b.t.Helper()
	if got := b.Eval(condition); got != "true" {
		b.t.Errorf("%s is %s", condition, got)
	}
}

// Text is what a user sees of an element, with single spaces.
func (b *Browser) Text(selector string) string {
	return strings.Join(strings.Fields(b.Eval(fmt.Sprintf(`$(%q)?.checkVisibility() ? $(%[1]q).innerText : ""`, selector))), " ")
}

// See waits until an element shows all the phrases, and none of those that begin with an exclamation mark.
func (b *Browser) See(selector string, phrases ...string) {
	b.t.Helper()
	text, seen := "", false
	defer func() {
		if !seen {
			b.t.Logf("%s shows: %s", selector, text)
		}
	}()
	testenv.Eventually(b.t, fmt.Sprintf("%s to show %q", selector, phrases), func() bool {
		text = b.Text(selector)
		for _, phrase := range phrases {
			if phrase, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains(text, phrase) == unwanted {
				return false
			}
		}
		return true
	})
	seen = true
}

// Press presses one key.
func (b *Browser) Press(key string) {
	b.t.Helper()
	event := object{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40, "/": 191}[key]}
	if text := map[string]string{"Enter": "\r", "/": "/"}[key]; text != "" {
		event["text"] = text
	}
	b.call("Input.dispatchKeyEvent", event, nil)
	event["type"] = "keyUp"
	b.call("Input.dispatchKeyEvent", event, nil)
}

// Enter types text in place of what the focused field has, and presses Enter.
func (b *Browser) Enter(text string) {
	b.t.Helper()
	b.Eval("document.activeElement.select()")
	b.call("Input.insertText", object{"text": text}, nil)
	b.Press("Enter")
}

// Focused returns the label of the element that has the focus.
func (b *Browser) Focused() string {
	return b.Eval(`const e = document.activeElement; e === document.body ? "" : e.ariaLabel ?? e.textContent`)
}

// TabTo presses Tab until the element with a label has the focus.
func (b *Browser) TabTo(label string) {
	b.t.Helper()
	for range 200 {
		if b.Focused() == label {
			return
		}
		b.Press("Tab")
	}
	b.t.Fatalf("Tab does not reach %q in: %s", label, b.Text("body"))
}

// Activate tabs to the element with a label, and presses Enter.
func (b *Browser) Activate(label string) {
	b.t.Helper()
	b.TabTo(label)
	b.Press("Enter")
}

// Fits checks that nothing needs scrolling sideways, and saves a picture if the test was asked to.
func (b *Browser) Fits(name string) {
	b.t.Helper()
	b.Assert(`[...document.querySelectorAll("header *, main *, dialog *")].find((e) => !e.closest("svg") && e.getBoundingClientRect().right > innerWidth)?.outerHTML ?? true`)
	if *screenshots == "" {
		return
	}
	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", object{"captureBeyondViewport": b.Eval(`$("dialog").open`) != "true"}, &picture)
	check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o600))
}

// OnFirstScreen checks that an element is seen without scrolling.
func (b *Browser) OnFirstScreen(selector string) {
	b.t.Helper()
	b.Assert(fmt.Sprintf(`const r = $(%q).getBoundingClientRect(); scrollY === 0 && r.height > 0 && r.bottom <= innerHeight && r.right <= innerWidth`, selector))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
