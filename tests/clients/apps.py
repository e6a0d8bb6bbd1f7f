"""How each client is set up to run once, offline, against a scripted model. `install` then adds the bridge."""

import json
import os
from pathlib import Path

PROGRAMS = Path(os.environ.get("CLIENTS_DIR", "")) / "node_modules/.bin"


def codex(world, model_url):
    config = f"""
        model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        otel = {{exporter = "none", metrics_exporter = "none"}}
        features = {{plugins = false, apps = false}}

        [model_providers.scripted]
        name = "scripted"
        base_url = "{model_url}/v1"
        wire_api = "responses"
        env_key = "SCRIPTED_KEY"

        [projects."{world.home / "project"}"]
        trust_level = "trusted"
    """
    world.file(".codex/config.toml", config.encode())
    # Headless, it has nobody to approve a call, and would end before a slow server is there.
    entry = ["-c", 'mcp_servers.work.default_tools_approval_mode="approve"', "-c", "mcp_servers.work.required=true"]
    return [PROGRAMS / "codex", "exec", *entry, "--skip-git-repo-check", "go"], {"SCRIPTED_KEY": "dummy"}


def gemini(world, model_url):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-pro"},
    }
    world.file(".gemini/settings.json", json.dumps(settings).encode())
    env = {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": model_url,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }
    return [PROGRAMS / "gemini", "--approval-mode", "yolo", "-p", "go"], env


def opencode(world, model_url):
    """It is given no tools of its own, so it stands for a client that cannot open files."""
    model = {
        "tool_call": True,
        "attachment": True,
        "limit": {"context": 1_000_000, "output": 8000},
        "modalities": {"input": ["text", "image"], "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model_url}/v1", "apiKey": "dummy"},
        "models": {"m": model},
    }
    config = {
        "autoupdate": False,
        "share": "disabled",
        "model": "scripted/m",
        "small_model": "scripted/m",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
        "permission": {"*": "deny", "work_*": "allow"},
    }
    world.file(".config/opencode/opencode.json", json.dumps(config).encode())
    features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE", "CLAUDE_CODE")
    env = {f"OPENCODE_DISABLE_{feature}": "1" for feature in features} | {"npm_config_offline": "true"}
    return [PROGRAMS / "opencode", "run", "go"], env


def claude(world, model_url):
    options = ["--permission-mode", "default", "--allowedTools", "mcp__work"]
    switches = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
    env = dict.fromkeys((*switches, "DISABLE_AUTOUPDATER"), "1")
    env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": model_url, "ENABLE_TOOL_SEARCH": "false"}
    return [PROGRAMS / "claude", "-p", "go", *options], env


# By the name of its program.
APPS = {app.__name__: app for app in (codex, gemini, opencode, claude)}
