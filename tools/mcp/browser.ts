// Opens a URL in the user's browser.
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import type { Host } from 'pipechat'

const splitCommandWords = (command: string): string[] =>
  [...command.matchAll(/"([^"]*)"|'([^']*)'|(\S+)/g)].map(
    ([, doubleQuoted, singleQuoted, unquotedWord]) => doubleQuoted ?? singleQuoted ?? unquotedWord ?? '',
  )

/** By convention, `BROWSER` is a colon-separated command list in which `%s` is the URL. No shell is used. */
export async function openBrowser({ href }: URL, host: Host): Promise<void> {
  const { spawn } = await import('node:child_process')
  const browserSetting = host.env('BROWSER')
  const commands = (browserSetting ?? (process.platform === 'darwin' ? 'open' : 'xdg-open')).split(':')
  for (const command of commands) {
    const [program, ...words] = existsSync(command) ? [command] : splitCommandWords(command)
    if (!program) continue
    const args = words.some((word) => word.includes('%s'))
      ? words.map((word) => word.replace('%s', () => href))
      : [...words, href]
    // Detach the browser process so that it outlives chat.
    const child = spawn(program, args, { stdio: 'ignore', detached: true })
    child.unref()
    const hasStarted = await once(child, 'spawn').then(Boolean, () => false)
    if (hasStarted) return
  }
  if (browserSetting) host.warn(`Invalid BROWSER "${browserSetting}". Expected an executable program.`)
}
