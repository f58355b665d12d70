// A long-lived child process with line-based output. It keeps the event loop alive only during `readLine`.
import { type ChildProcess, spawn } from 'node:child_process'
import type { Socket } from 'node:net'
import { oneLine } from 'pipechat/kit'

const MAX_STDERR_LENGTH = 500

export class HelperProcess {
  hasExited = false
  private readonly child: ChildProcess
  private readonly streams: Socket[]
  private stdoutBuffer = ''
  private stderrTail = ''
  private onChange = (): void => {}

  /** The process gets an empty environment, and `fileDescriptors` as its descriptors 3 and above. */
  constructor([program = '', ...args]: string[], fileDescriptors: number[] = []) {
    this.child = spawn(program, args, {
      cwd: '/',
      env: {},
      stdio: ['pipe', 'pipe', 'pipe', ...fileDescriptors],
      detached: true,
    })
    this.streams = this.child.stdio.slice(0, 3) as Socket[]
    for (const stream of this.streams) stream.on('error', () => {})
    this.child.stdout?.on('data', (chunk) => {
      this.stdoutBuffer += chunk
      this.onChange()
    })
    this.child.stderr?.on('data', (chunk) => {
      this.stderrTail = `${this.stderrTail}${chunk}`.slice(-MAX_STDERR_LENGTH)
    })
    this.child.on('error', ({ message }) => {
      this.stderrTail = message
    })
    this.child.on('close', () => {
      this.hasExited = true
      this.onChange()
    })
  }

  send(...fields: string[]): void {
    this.child.stdin?.write(fields.map((field) => `${field}\0`).join(''))
  }

  /** Returns the next line of stdout, or `undefined` after the process has exited. */
  async readLine(): Promise<string | undefined> {
    const handles = [this.child, ...this.streams]
    // On Bun, some streams have no `ref` and `unref` methods.
    for (const handle of handles) handle.ref?.()
    while (!this.stdoutBuffer.includes('\n') && !this.hasExited) {
      await new Promise<void>((resolve) => {
        this.onChange = resolve
      })
    }
    for (const handle of handles) handle.unref?.()
    const newlineIndex = this.stdoutBuffer.indexOf('\n')
    const line = newlineIndex < 0 ? undefined : this.stdoutBuffer.slice(0, newlineIndex)
    this.stdoutBuffer = this.stdoutBuffer.slice(newlineIndex + 1)
    return line
  }

  /** Returns the first line of stdout. If the process exits without one, throws an error with its stderr. */
  async readFirstLine(): Promise<string> {
    const line = await this.readLine()
    if (line === undefined) throw new Error(oneLine(this.stderrTail) || 'bwrap exited without output')
    return line
  }

  closeStdin(): void {
    this.child.stdin?.end()
  }
}
