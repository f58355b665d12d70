// Connects a component instance to the keyboard, timers and screen until it finishes.
import type { Key as Keypress } from 'node:readline'
import type { TerminalIO } from 'pipechat'
import { attempt } from 'pipechat/kit'
import type { ComponentInstance } from './instance.ts'
import { decodeKeypress, type WidgetKey } from './keys.ts'
import { WidgetScreen } from './screen.ts'
import type { Fields } from './values.ts'

const CANCEL_KEYS = new Set(['escape', 'ctrl+c', 'ctrl+d'])
const PAGE_KEYS: Record<string, number> = { 'page-up': -1, 'page-down': 1 }
const FRAME_INTERVAL_MS = 16
const POLL_INTERVAL_MS = 100

interface InteractionOptions {
  signal: AbortSignal
  hasColor: boolean
  readNewProps?: () => Fields | undefined
}

/** Resolves to the result as JSON. The last frame stays in the scrollback. */
export async function runInteraction(
  instance: ComponentInstance,
  io: TerminalIO,
  options: InteractionOptions,
): Promise<string> {
  const { input, output } = io
  const { signal, hasColor, readNewProps } = options
  const screen = new WidgetScreen(io, hasColor)
  const resolvers = Promise.withResolvers<string>()
  let frameTimer: NodeJS.Timeout | undefined
  let shouldScrollToFocus = true
  let pasteChunks: string[] | undefined

  /** Runs `handler`, which may throw or finish the component. Events within one frame interval share one render. */
  function dispatchEvent(handler: () => void): void {
    if (instance.result !== undefined) return resolvers.resolve(instance.result)
    try {
      handler()
      if (instance.result !== undefined) resolvers.resolve(instance.result)
      else if (handler !== renderFrame) frameTimer ??= setTimeout(dispatchEvent, FRAME_INTERVAL_MS, renderFrame)
    } catch (error) {
      resolvers.reject(error)
    }
  }

  function renderFrame(): void {
    clearTimeout(frameTimer)
    frameTimer = undefined
    const lines = instance.render(screen.width)
    if (lines) screen.showLines(lines, shouldScrollToFocus)
    shouldScrollToFocus = false
  }

  function handleKey(key: WidgetKey): void {
    if (CANCEL_KEYS.has(key.name)) {
      instance.result = 'null'
    } else if (key.name === 'ctrl+z') {
      screen.release()
      process.kill(0, 'SIGTSTP')
      screen.acquire()
    } else if (key.name === 'paste-start') {
      pasteChunks = []
    } else if (key.name === 'paste-end') {
      // Pasted text goes only to the focused input, and never triggers key bindings.
      shouldScrollToFocus = instance.handleTextInput({ name: 'paste', text: pasteChunks?.join('').trim() })
      pasteChunks = undefined
    } else if (pasteChunks) {
      pasteChunks.push(key.text ?? ' ')
    } else if (instance.handleKey(key)) {
      shouldScrollToFocus = true
      if (instance.result === undefined) renderFrame()
    } else {
      screen.scroll(PAGE_KEYS[key.name] ?? 0)
    }
  }

  const pollProps = () => instance.setProps(readNewProps?.() ?? {})
  const onKey = (_: unknown, keypress: Keypress) => dispatchEvent(() => handleKey(decodeKeypress(keypress)))
  const onEnd = () => resolvers.resolve('null')
  const onAbort = () => resolvers.reject(signal.reason)
  function onResize(): void {
    shouldScrollToFocus = true
    dispatchEvent(renderFrame)
  }

  signal.throwIfAborted()
  signal.addEventListener('abort', onAbort)
  input.on('keypress', onKey).on('end', onEnd).resume()
  output.on('resize', onResize)
  screen.acquire()
  const timers = instance.timers.map(({ period, tick }) => setInterval(dispatchEvent, period, tick))
  if (readNewProps) timers.push(setInterval(dispatchEvent, POLL_INTERVAL_MS, pollProps))
  dispatchEvent(pollProps)
  dispatchEvent(renderFrame)
  try {
    return await resolvers.promise
  } finally {
    signal.removeEventListener('abort', onAbort)
    input.off('keypress', onKey).off('end', onEnd)
    timers.forEach(clearInterval)
    // A render error in the final state must not discard the result.
    attempt(renderFrame)
    output.off('resize', onResize)
    screen.release()
  }
}
