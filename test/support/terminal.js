// A real pseudo-terminal with an emulated screen.
import pty from '@lydell/node-pty'
import xterm from '@xterm/headless'
import { waitUntil } from './fixture.js'

export const KEYS = {
  enter: '\r',
  escape: '\x1b',
  tab: '\t',
  up: '\x1b[A',
  down: '\x1b[B',
  right: '\x1b[C',
  left: '\x1b[D',
}
export const toControlKey = (letter) => String.fromCharCode(letter.charCodeAt(0) & 31)

export function createEmulator({ cols = 80, rows = 24 } = {}) {
  const screen = new xterm.Terminal({ cols, rows, scrollback: 50_000, allowProposedApi: true })
  const getRows = () => Array.from({ length: screen.buffer.active.length }, (_, y) => screen.buffer.active.getLine(y))
  return {
    screen,
    feed: (data) => new Promise((resolve) => screen.write(data, resolve)),
    /** Returns the text of the scrollback buffer and the viewport. */
    text: () =>
      getRows()
        .map((row) => row.translateToString(true).trimEnd())
        .join('\n')
        .trimEnd(),
    /** Returns the first cell of `text` in the last row that contains it, for style assertions. */
    cell(text) {
      const row = getRows().findLast((line) => line.translateToString().includes(text))
      return row.getCell(row.translateToString().indexOf(text))
    },
  }
}

export function openTerminal([file, ...args], { cwd, env, cols = 80, rows = 24 }) {
  const emulator = createEmulator({ cols, rows })
  const child = pty.spawn(file, args, { cwd, env: JSON.parse(JSON.stringify(env)), cols, rows, name: env.TERM })
  let hasExited = false
  const terminal = {
    ...emulator,
    pid: child.pid,
    /** The raw output, including escape sequences. */
    raw: '',
    type: (text) => child.write(text),
    waitFor: (expected) =>
      waitUntil(
        () => (typeof expected === 'string' ? emulator.text().includes(expected) : expected.test(emulator.text())),
        () => `${expected} on this screen:\n${emulator.text()}`,
      ),
    resize(columns, lines = rows) {
      emulator.screen.resize(columns, lines)
      child.resize(columns, lines)
    },
    kill: () => hasExited || child.kill('SIGKILL'),
    /** Resolves to the exit code. */
    done: new Promise((resolve) =>
      child.onExit(({ exitCode }) => {
        hasExited = true
        emulator.feed('').then(() => resolve(exitCode))
      }),
    ),
  }
  child.onData((data) => {
    terminal.raw += data
    emulator.feed(data)
  })
  emulator.screen.onData((reply) => hasExited || child.write(reply))
  return terminal
}
