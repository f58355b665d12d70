// Decides which tool calls may run. Precedence is deny, then ask, then allow. If no rule matches, a read-only tool runs
// and any other tool needs approval.

import type { Access } from '../../api/tool.ts'
import type { Config, RawRule } from '../../config/config.ts'
import { containsHomeDirectory } from '../../config/project.ts'
import {
  matchesAllowRule,
  matchesRestrictiveRule,
  type PermissionRule,
  parseRule,
  qualifyTarget,
} from '../../config/rules.ts'
import { saveRules } from '../../config/saved-rules.ts'
import { formatAlwaysKey } from '../../conversation/reducer.ts'
import { createUsageError, findClosestMatch } from '../../lib/errors.ts'
import { isInside } from '../../lib/files/paths.ts'
import { SEARCH_NAMES } from '../../protocols/search.ts'
import type { Session } from '../session.ts'
import { matchesToolName } from './tool-names.ts'

export type Verdict = 'allow' | 'ask' | 'deny'

type ActiveRule = PermissionRule & RawRule
type RulesByLevel = Record<Verdict, ActiveRule[]>

/** A search needs a verdict for every file, so each rule is parsed once and each tool's rules are selected once. */
interface RuleCache {
  rules: ActiveRule[]
  rulesByTool: Map<string, RulesByLevel>
  /** The conversation's rules when the cache was built. A different array invalidates the cache. */
  conversationRules?: string[]
}

/** Hypothetical permissions under which to compute a verdict. */
export interface Assumptions {
  auto?: boolean
  rules?: string[]
}

const activateRule = (rule: RawRule): ActiveRule => ({
  ...rule,
  ...parseRule(rule.text, rule.base, rule.level !== 'allow'),
})

/** From a subdirectory, a relative deny or ask rule of the user's also applies relative to the project root. */
const activateConfigRules = ({ rules, workspace, projectRoot }: Config): ActiveRule[] =>
  rules.map(activateRule).map((rule) => {
    const isUserRestriction = rule.level !== 'allow' && rule.base === workspace && !isInside(workspace, rule.source)
    return isUserRestriction && workspace !== projectRoot
      ? { ...rule, paths: [...rule.paths, ...parseRule(rule.text, projectRoot, true).paths] }
      : rule
  })

const parseAllowRules = (texts: readonly string[], source: string, base: string): ActiveRule[] =>
  texts.map((text) => activateRule({ text, level: 'allow', source, base }))

/** The permission rules and auto mode of one conversation. Its subagents use the same instance. */
export class PermissionPolicy {
  readonly #session: Session
  /** Rules from the config files and the saved rules file. */
  #configRules: ActiveRule[]
  /** The `auto` option. It takes precedence over the conversation's stored mode until `setAuto` is called. */
  #autoOverride?: boolean
  #cache?: RuleCache

  /** `source` is the policy of the session that a fork or a row derives from. */
  constructor(session: Session, source?: PermissionPolicy) {
    this.#session = session
    this.#configRules = source ? source.#configRules : activateConfigRules(session.config)
    this.#autoOverride = source ? source.#autoOverride : session.options.auto
  }

  get rules(): ActiveRule[] {
    return this.#getCache().rules
  }

  get isAuto(): boolean {
    const { state, config } = this.#session
    return (this.#autoOverride ?? state.workspaceGrants.get(config.workspace)?.auto) === true
  }

  /** Parses the rules again after the session's config has been replaced. */
  reload(): void {
    this.#setConfigRules(activateConfigRules(this.#session.config))
  }

  /** Adds allow rules to the conversation or, with `shouldSave`, to the user's saved rules for this project. */
  addRules(rules: string[], shouldSave = false): void {
    const { config, conversation } = this.#session
    for (const text of rules) parseRule(text)
    if (!shouldSave) return conversation.record({ type: 'allow', workspace: config.workspace, rules })
    this.#setConfigRules([...this.#configRules, ...saveRules(config.workspace, rules).map(activateRule)])
  }

  /** Warns about likely typos in tool names. A misspelled deny or ask rule is applied to the closest tool name. */
  async checkToolNames(): Promise<void> {
    const { toolbox } = this.#session
    const toolNames = toolbox.list('tool').map(({ name }) => name)
    const corrections = new Map<ActiveRule, ActiveRule>()
    for (const rule of this.rules) {
      if (rule.isForeign || toolNames.some((name) => matchesToolName(this.#session, rule.tool, name))) continue
      // The rule applies to the vendor's search even if no tool file has this name.
      if (SEARCH_NAMES.includes(rule.tool.toLowerCase())) continue
      const closestName = await findClosestMatch(rule.tool, toolNames)
      if (!closestName) continue
      const isRestrictive = rule.level !== 'allow'
      if (isRestrictive) corrections.set(rule, { ...rule, tool: closestName.toLowerCase() })
      const effect = isRestrictive ? ' The rule is applied to that tool.' : ''
      this.#session.emitNotice(`Unknown tool in the rule ${rule.text}. Did you mean ${closestName}?${effect}`)
    }
    if (corrections.size > 0) this.#setConfigRules(this.#configRules.map((rule) => corrections.get(rule) ?? rule))
  }

  assertAutoAllowed(): void {
    const { workspace } = this.#session.config
    if (!containsHomeDirectory(workspace)) return
    throw createUsageError(
      `Auto mode would cover all of ${workspace}. Change to a project directory, or pass one with -C.`,
    )
  }

  setAuto(auto: boolean): void {
    if (auto) this.assertAutoAllowed()
    const { conversation, config } = this.#session
    this.#autoOverride = undefined
    conversation.record({ type: 'allow', workspace: config.workspace, auto })
  }

  /** Whether a confined tool substitutes for an unconfined one. */
  get hasSandbox(): boolean {
    return this.#session.toolbox.list('tool').some(({ confined, standsInFor }) => confined && standsInFor)
  }

  describeAuto(): string {
    if (!this.hasSandbox)
      return 'Auto mode: edits run without approval. No sandbox is available, so commands still need approval; chat /doctor shows why.'
    return this.#session.undoSupport.repository
      ? 'Auto mode: edits and sandboxed commands run without approval.\n/undo reverts them, except in regenerable directories such as node_modules.'
      : 'Auto mode: edits run without approval. Outside a git repository a command cannot be undone, so one that writes still needs approval.'
  }

  getVerdict(tool: string, access: Access, assumptions?: Assumptions): Verdict {
    const { config, options, state, toolbox } = this.#session
    const { workspace } = config
    const { allow, ask, deny } = this.#getToolRules(tool)
    const allowRules = assumptions?.rules ? [...allow, ...parseAllowRules(assumptions.rules, '', workspace)] : allow
    const targets = access.targets?.length ? access.targets : ['']
    const isRestrictedBy = (rule: PermissionRule): boolean => matchesRestrictiveRule(rule, access, workspace)
    const isRemembered = (target: string): boolean =>
      state.alwaysAllowedKeys.size > 0 &&
      state.alwaysAllowedKeys.has(formatAlwaysKey(tool, qualifyTarget(target, access)))
    const isAllowed = (target: string): boolean =>
      allowRules.some((rule) => matchesAllowRule(rule, target, access, workspace, rule.base))

    if (deny.some(isRestrictedBy)) return 'deny'
    if (access.mustAsk) return 'ask'
    if (options.yes || targets.every(isRemembered)) return 'allow'
    if (ask.some(isRestrictedBy)) return 'ask'
    if (targets.every((target) => isAllowed(target) || isRemembered(target))) return 'allow'
    if (access.capability) return 'ask'
    if (this.#isCoveredByAuto(tool, access) && (assumptions?.auto || this.isAuto)) return 'allow'
    const isReadOnly = access.readOnly ?? toolbox.definition('tool', tool)?.readOnly
    return isReadOnly && !access.ask ? 'allow' : 'ask'
  }

  /** Returns the text of a deny or ask rule for `tool` that has a pattern, if the call has no target to match. */
  findUnmatchableRule(tool: string, { targets = [] }: Access): string | undefined {
    if (targets.length > 0) return undefined
    const { ask, deny } = this.#getToolRules(tool)
    const isExactName = (rule: PermissionRule): boolean =>
      !rule.tool.includes('*') && matchesToolName(this.#session, rule.tool, tool)
    return [...deny, ...ask].find((rule) => isExactName(rule) && (rule.pattern ?? '*') !== '*')?.text
  }

  /** Whether `ruleText` would match a call of `tool` as a deny rule. Without `access`, only the name is compared. */
  matchesRule(ruleText: string, tool: string, access?: Access): boolean {
    const { projectRoot, workspace } = this.#session.config
    const rule = parseRule(ruleText, projectRoot, true)
    return this.#namesTool(rule, tool) && (!access || matchesRestrictiveRule(rule, access, workspace))
  }

  isAlwaysDenied(tool: string): boolean {
    return this.#getToolRules(tool).deny.some(({ pattern = '*' }) => pattern === '*')
  }

  canRunUnattended(tool: string): boolean {
    if (this.#session.options.yes || this.#getToolRules(tool).allow.length > 0) return true
    return this.isAuto && this.#isCoveredByAuto(tool, {})
  }

  #isCoveredByAuto(tool: string, access: Access): boolean {
    const { toolbox, undoSupport } = this.#session
    if (!toolbox.definition('tool', tool)?.confined || access.ask) return false
    // A sandboxed command is confined whatever its syntax. On a file, `exact` marks a sensitive path.
    return access.runsProgram ? undoSupport.coversCommands : !access.exact
  }

  #setConfigRules(rules: ActiveRule[]): void {
    this.#configRules = rules
    this.#cache = undefined
  }

  #getCache(): RuleCache {
    const { config, options, state } = this.#session
    const conversationRules = state.workspaceGrants.get(config.workspace)?.rules
    if (this.#cache && this.#cache.conversationRules === conversationRules) return this.#cache
    const rules = [
      ...this.#configRules,
      ...parseAllowRules(options.allow ?? [], '--allow', config.workspace),
      ...parseAllowRules(conversationRules ?? [], 'this conversation', config.workspace),
    ]
    this.#cache = { rules, rulesByTool: new Map(), conversationRules }
    return this.#cache
  }

  /** Whether `rule` names `tool` or the tool in its `standsInFor`. */
  #namesTool(rule: PermissionRule, tool: string): boolean {
    const substitutedTool = this.#session.toolbox.definition('tool', tool)?.standsInFor
    return [tool, substitutedTool].some((name) => name && matchesToolName(this.#session, rule.tool, name))
  }

  #getToolRules(tool: string): RulesByLevel {
    const { rules, rulesByTool } = this.#getCache()
    return rulesByTool.getOrInsertComputed(tool, () => {
      const selectRules = (level: Verdict): ActiveRule[] =>
        rules.filter((rule) => rule.level === level && this.#namesTool(rule, tool))
      return { allow: selectRules('allow'), ask: selectRules('ask'), deny: selectRules('deny') }
    })
  }
}
