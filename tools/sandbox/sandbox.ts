// Runs confined commands sequentially: plans a policy, passes it to the backend, and checks the project afterwards.
import { mkdtempSync } from 'node:fs'
import { join } from 'node:path'
import type { Context, Output } from 'pipechat'
import type { CommandLine } from 'pipechat/kit'
import type { CommandResult, CreateBackend, SandboxBackend } from './backend.ts'
import { describeWithheldAccess } from './hints.ts'
import { type CommandAccess, type Plan, PolicyPlanner } from './policy-planner.ts'
import { watchProtectedPaths } from './quarantine.ts'
import { getRestrictiveRules } from './scan.ts'
import { readSettings, type SandboxSettings } from './settings.ts'
import { getSpillDirectory } from './spill-mount.ts'

const MAX_LISTED_PATHS = 5

/** Fingerprint of the settings that select hidden files. /reload may change them, and --yes disables `ask` rules. */
function getConfigFingerprint(context: Context): string {
  const rules = getRestrictiveRules(context)
  const approvesAll = rules.length > 0 && context.verdict('read', { ask: true, exact: true })
  return JSON.stringify([context.settings.sandbox, context.projectRoot, rules, approvesAll])
}

export class Sandbox {
  readonly backend: SandboxBackend
  private readonly settings: SandboxSettings
  private readonly planner: PolicyPlanner
  private readonly configFingerprint: string

  constructor(createBackend: CreateBackend, context: Context) {
    this.configFingerprint = getConfigFingerprint(context)
    this.settings = readSettings(context)
    const spillDirectory = getSpillDirectory(context)
    const options = {
      settings: this.settings,
      spillDirectory,
      directory: mkdtempSync(join(spillDirectory, 'sandbox-')),
    }
    this.backend = createBackend(options)
    this.planner = new PolicyPlanner(options, context)
  }

  isReusable(context: Context): boolean {
    return getConfigFingerprint(context) === this.configFingerprint && !this.backend.isClosed
  }

  /** Call before any write to the project. Call the returned function after it, to obtain notes for the model. */
  private watchProject({ scanResults, protectedPaths }: Plan, context: Context): () => Promise<string[]> {
    const registerNewIpcPaths = this.planner.ipcPaths.trackNewPaths(scanResults)
    const quarantineNewPaths = watchProtectedPaths(scanResults, protectedPaths, context)
    const { removalCount } = this.planner.scanner
    const startTime = Date.now()
    return async () => {
      const scanResults = await this.planner.rescanProject()
      registerNewIpcPaths(scanResults)
      const hasRemovedFiles = this.planner.scanner.removalCount > removalCount
      const notes = (hasRemovedFiles && this.backend.preserveMovedFiles?.(startTime)) || []
      const renameNotes = await quarantineNewPaths(scanResults, () => this.planner.rescanProject())
      if (renameNotes.length === 0) return notes
      const overflowCount = renameNotes.length - MAX_LISTED_PATHS
      const overflowSuffix = overflowCount > 0 ? ` So were ${overflowCount} more.` : ''
      const notice = renameNotes.slice(0, MAX_LISTED_PATHS).join(' ') + overflowSuffix
      context.warn(notice)
      return [...notes, notice]
    }
  }

  async run(commandLine: CommandLine, access: CommandAccess, context: Context): Promise<Output> {
    const { backend } = this
    const plan = await this.planner.planCommand(access, backend.hasWritingJobs, context)
    const checkProject = access.isWritable || backend.hasWritingJobs ? this.watchProject(plan, context) : undefined
    let result: CommandResult
    let projectNotes: string[]
    try {
      result = await backend.run(commandLine, plan.policy, context)
    } finally {
      projectNotes = (await checkProject?.()) ?? []
    }
    const hints = describeWithheldAccess({
      command: commandLine.command,
      result,
      plan,
      tempMegabytes: backend.hasNamespaces ? this.settings.tempMegabytes : undefined,
      context,
    })
    const notes = [...result.notes, ...projectNotes, ...hints]
    const text =
      notes.length > 0 ? [result.text.trimEnd(), ...notes.map((note) => `[${note}]`)].join('\n') : result.text
    return { text, failed: result.failed }
  }
}
